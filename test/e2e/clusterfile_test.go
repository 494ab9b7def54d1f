//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// clusterfileSetup manages a cluster by editing its Clusterfile. Commands can run as a new operator, who
// has only an empty home directory, the file and an SSH key.
type clusterfileSetup struct{ *testSetup }

// clusterfileContent is the content of a Clusterfile. controlPlanes has names of lab hosts, separated by spaces. Each item
// of nodes is a host name followed by YAML fields, such as "edge1 pool: one". extraYAML is appended to the file.
type clusterfileContent struct {
	image, controlPlanes string
	nodes                []string
	extraYAML            string
	// name is "shops" unless it is set. sshConfig is the path of ssh's configuration.
	name, sshConfig string
}

func (s clusterfileSetup) writeClusterfile(t *testing.T, l clusterfileContent) string {
	ssh := fmt.Sprintf("pk: %s, knownHosts: %s", s.lab.Key(), s.lab.KnownHosts())
	if l.sshConfig != "" {
		ssh += ", config: " + l.sshConfig
	}
	text := fmt.Appendf(nil, "apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nmetadata: {name: %s}\nspec:\n  image: %s\n  ssh: {%s}\n  hosts:\n  - {ips: [%s], roles: [master]}\n",
		cmp.Or(l.name, "shops"), l.image, ssh, s.addresses(strings.Fields(l.controlPlanes)...))
	for _, node := range l.nodes {
		host, rest, _ := strings.Cut(node, " ")
		text = fmt.Appendf(text, "  - {ips: [%s], roles: [node], %s}\n", s.addresses(host), rest)
	}
	return s.writeFile(t, "Clusterfile", string(text)+l.extraYAML)
}

func (s clusterfileSetup) newOperator(t *testing.T) *testSetup {
	return &testSetup{lab: s.lab, home: t.TempDir()}
}

// reconnect points kubectl and the API client at the cluster of a Clusterfile.
func (s clusterfileSetup) reconnect(t *testing.T, file string) {
	s.useKubeconfig(t, s.newOperator(t).yurtadmOutput(t, "kubeconfig", "-f", file))
}

type plannedChange struct{ Host, ID, Action, Needs string }

type plan struct {
	Changes []plannedChange
	Skipped []string
	Notes   []string

	exitStatus int
}

// plan returns the output of apply --dry-run. It also checks that with --exit-code, the exit status is 2 if there are changes.
func (s clusterfileSetup) plan(t *testing.T, file string, flags ...string) (p plan) {
	t.Helper()
	cmd := s.newOperator(t).command(t.Context(), repoPath(t, "bin", "yurtadm"), append([]string{"apply", "-f", file, "--dry-run", "--exit-code", "-o", "json"}, flags...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, _ := cmd.Output()
	require.NoError(t, json.Unmarshal(out, &p), stderr.String())
	p.exitStatus = cmd.ProcessState.ExitCode()
	allowed := []int{2 * min(len(p.Changes), 1)}
	if len(p.Notes) > 0 {
		allowed = append(allowed, 2) // A note may report that a value in the file is not applied.
	}
	require.Contains(t, allowed, p.exitStatus, "%+v", p)
	return p
}

// dryRun returns the plan of this operator's command.
func (s *testSetup) dryRun(t *testing.T, args ...string) (p plan) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(s.yurtadmOutput(t, append(args, "--dry-run", "-o", "json")...)), &p))
	return p
}

// find returns the change with this id whose text contains all of names. It fails the test if there is none.
func (p plan) find(t *testing.T, id string, names ...string) plannedChange {
	t.Helper()
	i := slices.IndexFunc(p.Changes, func(c plannedChange) bool { return c.ID == id && hasLineWithAll(c.Action, names...) })
	require.NotEqual(t, -1, i, "no %s of %q in %+v", id, names, p.Changes)
	return p.Changes[i]
}

func (p plan) updatesDaemon(name string) bool {
	return slices.ContainsFunc(p.Changes, func(c plannedChange) bool {
		return (c.ID == "update-daemon" || c.ID == "update-daemon-in-pool") && slices.Contains(strings.Fields(c.Action), name)
	})
}

// applyAndVerify applies a file. It checks that the plan changes exactly these hosts, that no pod on
// another host restarts unless the plan updates its daemon, and that nothing is left to do.
func (s clusterfileSetup) applyAndVerify(t *testing.T, l clusterfileContent, hosts string, flags ...string) string {
	t.Helper()
	file := s.writeClusterfile(t, l)
	planned, plannedHosts := s.plan(t, file, flags...), []string{}
	for _, host := range s.lab.Hosts() {
		if slices.ContainsFunc(planned.Changes, func(c plannedChange) bool { return c.Host == host.Address }) {
			plannedHosts = append(plannedHosts, host.Name)
		}
	}
	require.Equal(t, strings.Fields(hosts), plannedHosts, "%+v", planned)
	unaffectedPods := func() (all []string) {
		for _, pod := range s.pods(t) {
			isUpdated := planned.updatesDaemon(pod.Labels["app.kubernetes.io/name"])
			// These pods are rescheduled when a control plane is added or removed, or the addon changes.
			isAddon := strings.HasPrefix(pod.Name, "yurt-daemon-controller") || strings.HasPrefix(pod.Name, "metrics-server") || pod.Namespace == "yurtadm-local-storage"
			if !isUpdated && !slices.Contains(plannedHosts, pod.Spec.NodeName) && !isAddon {
				all = append(all, podAndContainerIDs([]corev1.Pod{pod})...)
			}
		}
		return all
	}
	before := unaffectedPods()
	out := s.newOperator(t).yurtadm(t, append([]string{"apply", "--yes", "-f", file}, flags...)...)
	s.reconnect(t, file)
	require.Subset(t, unaffectedPods(), before)
	require.Empty(t, s.plan(t, file, flags...).Changes)
	return out
}

// trafficHost is the node that sends the requests of startTraffic.
const trafficHost = "edge1"

// startTraffic makes trafficHost write to the API through its load balancer and call a Service, each a few times a
// second. The Service's pod runs on the node named by server.
func (s clusterfileSetup) startTraffic(t *testing.T, file, server string) {
	const host = trafficHost
	s.newOperator(t).yurtadm(t, "image", "add", "-f", file, writeShellImage(t, "example.com/web:7", serveVersionScript))
	s.runPod(t, "server", server)
	s.kubectl(t, "expose", "pod", "server", "--port=80", "--target-port=8080")
	s.kubectl(t, "create", "namespace", "writes")
	s.kubectl(t, "-n", "writes", "create", "rolebinding", "nodes", "--clusterrole=edit", "--group=system:nodes")
	service := "http://" + s.kubectl(t, "get", "service", "server", "-o", "jsonpath={.spec.clusterIP}")
	s.awaitScript(t, host, "curl -sf -m 2 "+service)
	s.runOn(t, host, `cat >/root/write <<'END'
while n=$(date +%s%3N); sleep 0.3; do
	curl -sf -m 2 -o /dev/null --cacert /etc/kubernetes/pki/ca.crt --cert /var/lib/kubelet/pki/kubelet-client-current.pem -H 'Content-Type: application/json' \
		-d '{"metadata":{"name":"'$n'"}}' https://127.0.0.1:7445/api/v1/namespaces/writes/configmaps && echo $n $(date +%s%3N) >>/root/written
done
END
cat >/root/call <<'END'
while sleep 0.5; do curl -sSf -m 5 -o /dev/null "$1" 2>>/root/failed-calls; done
END
touch /root/failed-calls; systemd-run -q --unit write sh /root/write; systemd-run -q --unit call sh /root/call `+service)
}

// requireNoTrafficLost checks that no write was lost and no Service request failed since the last check.
// It returns the longest API outage in seconds.
func (s clusterfileSetup) requireNoTrafficLost(t *testing.T) (longest float64) {
	const host = trafficHost
	s.awaitScript(t, host, `[ $(( $(date +%s%3N) - $(tail -n 1 /root/written | cut -d' ' -f2) )) -lt 2000 ]`)
	lines := strings.Split(s.runOn(t, host, "mv /root/written /root/read; cat /root/read"), "\n")
	stored, last := s.kubectl(t, "-n", "writes", "get", "configmaps", "-o", "name"), 0.0
	for _, line := range lines {
		name, acknowledged, _ := strings.Cut(line, " ")
		require.Contains(t, stored, "/"+name+"\n", "an acknowledged write is lost")
		at, err := strconv.ParseFloat(acknowledged, 64)
		require.NoError(t, err)
		if last > 0 {
			longest = max(longest, (at-last)/1000)
		}
		last = at
	}
	require.Empty(t, s.runOn(t, host, "cat /root/failed-calls"))
	t.Logf("%d writes were stored, at most %.1f s apart, and no Service request failed", len(lines), longest)
	return longest
}

// hostState returns everything that reset must restore: files, units, mounts, links, rules, settings and processes.
func (s *testSetup) hostState(t *testing.T, host string) string {
	if s.runOn(t, host, "ls /root/nft 2>/dev/null || true") == "" {
		archive := filepath.Join(t.TempDir(), "nft.tar")
		require.NoError(t, exec.Command("tar", "-cf", archive, "-C", repoPath(t, "dist", "parts", "amd64"), "nft").Run())
		require.NoError(t, s.lab.Host(host).Put(archive, "/root/nft.tar"))
		s.runOn(t, host, "tar -xf /root/nft.tar -C /root")
	}
	state := s.listFilesAndUnits(t, host) + s.runOn(t, host, `find /var/log /run -maxdepth 1 | grep -v 'journal\|user\|utmp\|sshd\|wtmp\|lastlog\|motd' | sort
		sha256sum /etc/hosts; cut -d' ' -f2,3 /proc/mounts | grep -v /run/user | sort; ls /sys/class/net; ip route; cat /proc/sys/net/ipv4/ip_forward
		chroot /root/nft /usr/sbin/nft list ruleset; systemctl list-units --all --no-legend --plain '*kube*' '*yurt*' '*container*' '*konnect*'
		cat /proc/[0-9]*/comm 2>/dev/null | grep 'kube\|yurt\|contain\|pause\|konn\|etcd\|coredns' || true`)
	return regexp.MustCompile(`[ \t]+`).ReplaceAllString(state, " ")
}

func (s *testSetup) defaultNamespacePodIDs(t *testing.T) []string {
	return podAndContainerIDs(s.pods(t, client.InNamespace("default")))
}
