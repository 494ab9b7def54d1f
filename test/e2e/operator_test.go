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

// shops is a cluster that is run by editing one file. Each command comes from a new operator, who
// has an empty home folder, the file and an SSH key.
type shops struct{ *site }

// layout is what a Clusterfile says. Each of nodes is a lab host, a space, and more fields in YAML.
type layout struct {
	image, planes string
	nodes         []string
	more          string
	// name is "shops" unless it is set. sshConfig is the path of ssh's configuration.
	name, sshConfig string
}

func (s shops) file(t *testing.T, l layout) string {
	ssh := fmt.Sprintf("pk: %s, knownHosts: %s", s.lab.Key(), s.lab.KnownHosts())
	if l.sshConfig != "" {
		ssh += ", config: " + l.sshConfig
	}
	text := fmt.Appendf(nil, "apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nmetadata: {name: %s}\nspec:\n  image: %s\n  ssh: {%s}\n  hosts:\n  - {ips: [%s], roles: [master]}\n",
		cmp.Or(l.name, "shops"), l.image, ssh, s.addresses(strings.Fields(l.planes)...))
	for _, node := range l.nodes {
		host, rest, _ := strings.Cut(node, " ")
		text = fmt.Appendf(text, "  - {ips: [%s], roles: [node], %s}\n", s.addresses(host), rest)
	}
	return s.write(t, "Clusterfile", string(text)+l.more)
}

func (s shops) stranger(t *testing.T) *site { return &site{lab: s.lab, home: t.TempDir()} }

func (s shops) reconnect(t *testing.T, file string) {
	s.useKubeconfig(t, s.stranger(t).read(t, "kubeconfig", "-f", file))
}

type change struct{ Host, ID, Action, Needs string }

type plan struct {
	Changes []change
	Skipped []string
	Notes   []string

	exitStatus int
}

// plan also checks the exit status of --exit-code.
func (s shops) plan(t *testing.T, file string, flags ...string) (p plan) {
	t.Helper()
	cmd := s.stranger(t).command(t.Context(), checkout(t, "bin", "yurtadm"), append([]string{"apply", "-f", file, "--dry-run", "--exit-code", "-o", "json"}, flags...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, _ := cmd.Output()
	require.NoError(t, json.Unmarshal(out, &p), stderr.String())
	p.exitStatus = cmd.ProcessState.ExitCode()
	allowed := []int{2 * min(len(p.Changes), 1)}
	if len(p.Notes) > 0 {
		allowed = append(allowed, 2) // A note may say that a value of the file is set aside.
	}
	require.Contains(t, allowed, p.exitStatus, "%+v", p)
	return p
}

// dryRun returns the plan of this operator's command.
func (s *site) dryRun(t *testing.T, args ...string) (p plan) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(s.read(t, append(args, "--dry-run", "-o", "json")...)), &p))
	return p
}

// find returns the change with an id whose text has some names or values. The plan must have one.
func (p plan) find(t *testing.T, id string, names ...string) change {
	t.Helper()
	i := slices.IndexFunc(p.Changes, func(c change) bool { return c.ID == id && hasLine(c.Action, names...) })
	require.NotEqual(t, -1, i, "no %s of %q in %+v", id, names, p.Changes)
	return p.Changes[i]
}

func (p plan) updatesDaemon(name string) bool {
	return slices.ContainsFunc(p.Changes, func(c change) bool {
		return (c.ID == "update-daemon" || c.ID == "update-daemon-in-pool") && slices.Contains(strings.Fields(c.Action), name)
	})
}

// change applies a file. It checks that the plan names exactly some hosts, that no pod on another host
// is restarted unless it is of a daemon that the plan moves, and that nothing is left to do.
func (s shops) change(t *testing.T, l layout, hosts string, flags ...string) string {
	t.Helper()
	file := s.file(t, l)
	planned, named := s.plan(t, file, flags...), []string{}
	for _, host := range s.lab.Hosts() {
		if slices.ContainsFunc(planned.Changes, func(c change) bool { return c.Host == host.Address }) {
			named = append(named, host.Name)
		}
	}
	require.Equal(t, strings.Fields(hosts), named, "%+v", planned)
	bystanders := func() (all []string) {
		for _, pod := range s.pods(t) {
			moves := planned.updatesDaemon(pod.Labels["app.kubernetes.io/name"])
			// The controller's replicas go where they must when a control plane goes or the addon changes.
			if !moves && !slices.Contains(named, pod.Spec.NodeName) && !strings.HasPrefix(pod.Name, "yurt-daemon-controller") {
				all = append(all, lives([]corev1.Pod{pod})...)
			}
		}
		return all
	}
	before := bystanders()
	out := s.stranger(t).yurtadm(t, append([]string{"apply", "--yes", "-f", file}, flags...)...)
	s.reconnect(t, file)
	require.Subset(t, bystanders(), before)
	require.Empty(t, s.plan(t, file, flags...).Changes)
	return out
}

const trafficHost = "edge1"

// startTraffic has a host write through its balancer and call a Service, each a few times a second.
func (s shops) startTraffic(t *testing.T, file, server string) {
	const host = trafficHost
	s.stranger(t).yurtadm(t, "image", "add", "-f", file, shellImage(t, "example.com/web:7", serveVersion))
	s.runPod(t, "server", server)
	s.kubectl(t, "expose", "pod", "server", "--port=80", "--target-port=8080")
	s.kubectl(t, "create", "namespace", "writes")
	s.kubectl(t, "-n", "writes", "create", "rolebinding", "nodes", "--clusterrole=edit", "--group=system:nodes")
	service := "http://" + s.kubectl(t, "get", "service", "server", "-o", "jsonpath={.spec.clusterIP}")
	s.until(t, host, "curl -sf -m 2 "+service)
	s.on(t, host, `cat >/root/write <<'END'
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

// requireTraffic checks what startTraffic's host has seen since the last call, and returns the API's longest absence in seconds.
func (s shops) requireTraffic(t *testing.T) (longest float64) {
	const host = trafficHost
	s.until(t, host, `[ $(( $(date +%s%3N) - $(tail -n 1 /root/written | cut -d' ' -f2) )) -lt 2000 ]`)
	lines := strings.Split(s.on(t, host, "mv /root/written /root/read; cat /root/read"), "\n")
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
	require.Empty(t, s.on(t, host, "cat /root/failed-calls"))
	t.Logf("%d writes were kept, at most %.1f s apart, and no call failed", len(lines), longest)
	return longest
}

// hostState is all that reset must give back: files, units, mounts, links, rules, settings and processes.
func (s *site) hostState(t *testing.T, host string) string {
	if s.on(t, host, "ls /root/nft 2>/dev/null || true") == "" {
		archive := filepath.Join(t.TempDir(), "nft.tar")
		require.NoError(t, exec.Command("tar", "-cf", archive, "-C", checkout(t, "dist", "parts", "amd64"), "nft").Run())
		require.NoError(t, s.lab.Host(host).Put(archive, "/root/nft.tar"))
		s.on(t, host, "tar -xf /root/nft.tar -C /root")
	}
	state := s.footprint(t, host) + s.on(t, host, `find /var/log /run -maxdepth 1 | grep -v 'journal\|user\|utmp\|sshd\|wtmp\|lastlog\|motd' | sort
		sha256sum /etc/hosts; cut -d' ' -f2,3 /proc/mounts | grep -v /run/user | sort; ls /sys/class/net; ip route; cat /proc/sys/net/ipv4/ip_forward
		chroot /root/nft /usr/sbin/nft list ruleset; systemctl list-units --all --no-legend --plain '*kube*' '*yurt*' '*container*' '*konnect*'
		cat /proc/[0-9]*/comm 2>/dev/null | grep 'kube\|yurt\|contain\|pause\|konn\|etcd\|coredns' || true`)
	return regexp.MustCompile(`[ \t]+`).ReplaceAllString(state, " ")
}

func (s *site) workloads(t *testing.T) []string {
	return lives(s.pods(t, client.InNamespace("default")))
}
