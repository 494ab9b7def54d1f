//go:build e2e

package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// subtest is one step of an end-to-end test. In runInOrder each depends on the earlier ones, so the first failure ends the test.
type subtest struct {
	name string
	run  func(*testing.T)
}

func runInOrder(t *testing.T, subtests ...subtest) {
	for _, c := range subtestsToRun(t, subtests) {
		if !t.Run(c.name, c.run) {
			t.FailNow()
		}
	}
}

// subtestsToRun returns the subtests from the first one whose name starts with the value of the test flag -resume.
func subtestsToRun(t *testing.T, subtests []subtest) []subtest {
	first := slices.IndexFunc(subtests, func(c subtest) bool { return strings.HasPrefix(c.name, *resume) })
	require.NotEqual(t, -1, first, "-resume matches no subtest")
	return subtests[first:]
}

// runIndependently runs subtests that each need only the cluster from create, and must leave that cluster
// healthy. After a failure the next subtest gets a new cluster. With the test flag -keep, the test stops instead.
func (s *testSetup) runIndependently(t *testing.T, create func(*testing.T), subtests ...subtest) {
	if *resume == "" {
		create(t)
	}
	for i, c := range subtestsToRun(t, subtests) {
		passed := t.Run(c.name, func(t *testing.T) {
			c.run(t)
			s.awaitHealthy(t)
		})
		if passed {
			continue
		}
		if *keep || i == len(subtestsToRun(t, subtests))-1 {
			t.FailNow()
		}
		s.logClusterState(t)
		s.rebuild(t)
		create(t)
	}
}

// TestSharedCluster is the part of make test that runs on a cluster in the lab, a set of simulated hosts on this machine.
func TestSharedCluster(t *testing.T) {
	s := newTestSetup(t, "cp1", "cp2", "cp3", "edge1", "edge2", "edge3", "edge4")
	runInOrder(t,
		subtest{"bad input changes no host", s.badInputChangesNoHost},
		subtest{"init and two joins create a cluster", s.initAndJoin},
		subtest{"pods reach each other across nodes", s.podsReachEachOther},
		subtest{"a NetworkPolicy isolates a pod", s.networkPolicyIsolatesAPod},
		subtest{"kubeadm works on a control plane", s.kubeadmWorks},
		subtest{"keys are private, and only the expected ports are open", s.secureByDefault},
		subtest{"a support bundle contains no secret", s.bundleContainsNoSecret},
		subtest{"the history and the audit log show who changed what", s.changesAreRecorded},
		subtest{"a second init, join and apply change nothing", s.rerunChangesNothing},
		subtest{"bad input changes no cluster", s.badInputChangesNoCluster},
		subtest{"a control plane runs workloads in a pool, and stops again", s.controlPlaneRunsWorkloads},
		subtest{"an upgrade changes only one pool", s.upgradeChangesOnePool},
		subtest{"a node joins through NAT, boots offline and is removed", s.joinsThroughNAT},
		subtest{"the cluster survives the loss of the first control plane", s.firstControlPlaneFails},
		subtest{"a claim that names no class gets a local volume", s.claimsGetLocalVolumes},
		subtest{"a volume waits for a disk that is not mounted", s.volumeWaitsForItsDisk},
		subtest{"apply --prune removes and resets a node", s.pruneRemovesANode},
		subtest{"reset removes and resets a node", s.resetRemovesANode},
		subtest{"restore rolls back to a backup", s.restoreRollsBack},
	)
}

func (s *testSetup) initArgs(t *testing.T, extra ...string) []string {
	args := []string{"init", "--ha", "--name", "shops", "--image", repoPath(t, "dist", "demo-v1.tar")}
	if !slices.Contains(extra, "--control-plane") {
		args = append(args, "--control-plane", s.addresses("cp1", "cp2", "cp3"))
	}
	return slices.Concat(args, s.sshFlags(), extra)
}

// writeCorruptImage writes a copy of an image with one bit flipped.
func writeCorruptImage(t *testing.T, name string) string {
	data, err := os.ReadFile(repoPath(t, "dist", name))
	require.NoError(t, err)
	data[len(data)/2] ^= 1
	path := filepath.Join(t.TempDir(), "corrupt.tar")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func (s *testSetup) badInputChangesNoHost(t *testing.T) {
	const unusedAddress = "10.77.0.200"
	s.requireFailure(t, s.initArgs(t, "--control-plane", s.addresses("cp1", "cp2")), "--ha needs at least three")
	s.requireFailure(t, s.initArgs(t, "--control-plane", s.addresses("cp1", "cp2")+","+unusedAddress), unusedAddress, "unreachable", "Nothing was changed")

	otherKey := filepath.Join(t.TempDir(), "other")
	require.NoError(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", otherKey).Run())
	s.requireFailure(t, s.initArgs(t, "--ssh-key", otherKey), "3 of 3 hosts", "SSH authentication failed for root", otherKey)
	s.requireFailure(t, s.initArgs(t, "--known-hosts", s.writeFile(t, "no_hosts", "")), "is not in", "--known-hosts")
	public, err := os.ReadFile(otherKey + ".pub")
	require.NoError(t, err)
	s.requireFailure(t, s.initArgs(t, "--known-hosts", s.writeFile(t, "wrong_hosts", "10.77.0.* "+string(public))), "differs from the one in")

	s.requireFailure(t, s.initArgs(t, "--image", writeCorruptImage(t, "demo-v1.tar")), "corrupt.tar", "sha256:")
	s.requireFailure(t, s.initArgs(t, "--pod-subnet", "10.76.0.0/14"), "10.77.0.0/24 on eth0 overlaps the pod subnet 10.76.0.0/14")
	s.requireFailure(t, s.initArgs(t, "--pod-subnet", "10.208.0.0/23"), "has capacity for 2 nodes, but the cluster would have 3")
	file := s.writeFile(t, "Clusterfile", "apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nmetadata: {name: shops}\nspec:\n  imgae: x.tar\n")
	s.requireFailure(t, []string{"init", "-f", file}, "Clusterfile:5", "imgae")

	s.runOn(t, "cp3", "systemd-run -q --unit squatter systemd-socket-activate -l 10250 true; until ss -ltn | grep -q :10250; do sleep 0.1; done")
	s.requireFailure(t, s.initArgs(t), "1 of 3 hosts", "port 10250 is in use by systemd-socket-")
	s.runOn(t, "cp3", "systemctl stop squatter")

	require.Contains(t, s.yurtadm(t, append([]string{"preflight"}, s.initArgs(t)[1:]...)...), "3 hosts passed every check")
	for _, host := range []string{"cp1", "cp2", "cp3"} {
		s.requireClean(t, host)
	}
	s.requireFailure(t, []string{"status"}, "no cluster found")
}

func (s *testSetup) initAndJoin(t *testing.T) {
	require.Contains(t, s.yurtadm(t, s.initArgs(t)...), "has capacity for 4096 nodes")
	s.connect(t)

	nodeEvents, err := s.api.Watch(t.Context(), &corev1.NodeList{}, client.MatchingFields{"metadata.name": "edge1"})
	require.NoError(t, err)
	defer nodeEvents.Stop()
	join := []string{"join", "--pool", "one", "--hosts", s.addresses("edge1", "edge2")}
	status, stderr := s.signalAfterStep(t, os.Interrupt, stepEnd{id: "upload-yurt-node"}, join, func() {})
	require.Equal(t, 130, status)
	require.Contains(t, stderr, "run the same command again")
	s.yurtadm(t, join...)
	const faultKinds, withinFirstSteps = 3, 14
	const faultyHost = "edge3"
	injected := s.runWithFaults(t, oneFaultOfEachKind(withinFirstSteps), faultyHost, "join", "--pool", "two", "--hosts", s.addresses("edge3"))
	require.Equal(t, faultKinds, injected)
	created := (<-nodeEvents.ResultChan()).Object.(*corev1.Node)
	require.Equal(t, "one", created.Labels["apps.openyurt.io/nodepool"])
	require.Equal(t, "true", created.Labels["openyurt.io/is-edge-worker"])

	s.awaitHealthy(t)
	// __complete is the hidden command for shell completion. ":4" tells the shell not to complete file names.
	require.Equal(t, "one,one\none,two\n:4\n", s.yurtadmOutput(t, "__complete", "upgrade", "--pool", "one,"))
	require.Contains(t, s.yurtadmOutput(t, "__complete", "rollout", "undo", "--daemon", ""), "hello\n")
	// This setup has no kubeconfig of its own, so its kubectl reads ~/.kube/config.
	merging := &testSetup{lab: s.lab, home: s.home}
	merging.yurtadm(t, "kubeconfig", "--merge")
	require.Contains(t, merging.kubectl(t, "get", "nodes"), "edge3")
	require.NoError(t, s.status(t).checkHealthy(map[string]string{"cp1": "", "cp2": "", "cp3": "", "edge1": "one", "edge2": "one", "edge3": "two"}))
	require.Equal(t, "2", s.kubectl(t, "-n", "kube-system", "get", "deployment", "yurt-daemon-controller", "-o", "jsonpath={.status.readyReplicas}"))
	require.Empty(t, s.runOn(t, "edge1", "find /etc/kubernetes -name '*.key' -o -name 'bootstrap*'"))
}

// checkHealthy checks that these nodes are Ready in these pools, and that there are three healthy control planes and voting etcd members.
func (st status) checkHealthy(pools map[string]string) error {
	var errs []error
	if len(st.Nodes) != len(pools) || len(st.Etcd) != 3 || len(st.ControlPlanes) != 3 {
		errs = append(errs, fmt.Errorf("wrong number of nodes, etcd members or control planes: %+v", st))
	}
	for _, node := range st.Nodes {
		if !node.Ready || node.Pool != pools[node.Name] || node.ControlPlane != (node.Pool == "") {
			errs = append(errs, fmt.Errorf("node: %+v", node))
		}
	}
	for _, member := range st.Etcd {
		if !member.Voting || !member.Healthy {
			errs = append(errs, fmt.Errorf("etcd member: %+v", member))
		}
	}
	for _, controlPlane := range st.ControlPlanes {
		if !controlPlane.Ready {
			errs = append(errs, fmt.Errorf("control plane: %+v", controlPlane))
		}
	}
	return errors.Join(errs...)
}

func (s *testSetup) podsReachEachOther(t *testing.T) {
	s.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
	for pod, node := range map[string]string{"server": "edge3", "client": "edge1"} {
		s.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app.kubernetes.io/name: %[1]s}},
			spec: {nodeName: %s, containers: [{name: web, image: "example.com/web:7"}]}}`, pod, node))
	}
	s.kubectl(t, "expose", "pod", "server", "--port=80", "--target-port=8080")
	s.awaitPods(t, 1, withAppName("client"))
	s.requireServerReachable(t, "client")
	require.Equal(t, "serving 7\n", s.kubectl(t, "logs", "server"))
}

// requireServerReachable checks that a pod can reach the pod "server" by IP address and by Service name.
func (s *testSetup) requireServerReachable(t *testing.T, from string) {
	server := s.awaitPods(t, 1, withAppName("server"))[0]
	for _, address := range []string{server.Status.PodIP + ":8080", "server.default", "server.default.svc.cluster.local"} {
		// A new Service takes a moment to reach each node.
		call := `for try in 1 2 3 4 5 6 7 8; do wget -qO- "http://$0/" && exit; sleep 2; done; exit 1`
		require.Equal(t, "7", s.kubectl(t, "exec", from, "--", "sh", "-c", call, address))
	}
}

func (s *testSetup) kubeadmWorks(t *testing.T) {
	for _, host := range []string{"cp1", "cp3"} {
		certs := s.runOn(t, host, "kubeadm certs check-expiration 2>&1")
		require.Regexp(t, `apiserver-etcd-client .* 36\dd +etcd-ca +no`, certs)
		require.NotRegexp(t, `(?i)MISSING|error`, certs)
	}
	require.Empty(t, s.runOn(t, "cp2", "kubeadm token list"), "yurtadm did not delete its bootstrap token")
	token := s.runOn(t, "cp2", "kubeadm token create --ttl 1m")
	require.Contains(t, s.runOn(t, "cp1", "kubeadm token list"), token)
	s.runOn(t, "cp3", "kubeadm token delete "+token)

	stored := s.kubectl(t, "-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "jsonpath={.data.ClusterConfiguration}")
	require.Contains(t, stored, "kubernetesVersion: v1.36.8")
	require.NotContains(t, stored, "initial-cluster")

	s.kubectl(t, "create", "secret", "generic", "plain", "--from-literal=key=planted-in-a-secret")
	s.kubectl(t, "create", "configmap", "plain", "--from-literal=key=planted-in-a-configmap")
	eventually(t, 10*time.Second, func() error {
		if found := s.runOn(t, "cp1", "grep -rhao 'planted-in-a-[a-z]\\{6\\}' /var/lib/etcd | sort -u"); found != "planted-in-a-config" {
			return fmt.Errorf("etcd's files contain %q, want only the ConfigMap's value", found)
		}
		return nil
	})
}

// snapshot returns a value that changes when anything that yurtadm created is written or restarted.
func (s *testSetup) snapshot(t *testing.T) []string {
	all := podAndContainerIDs(s.pods(t))
	for _, host := range []string{"cp1", "cp2", "cp3", "edge1", "edge2", "edge3"} {
		all = append(all, s.hostStateFingerprint(t, host))
	}
	return append(all,
		s.runOn(t, "cp1", "find /var/lib/yurtadm/store -type f -printf '%p %i %T@\n' | sort"),
		s.kubectl(t, "get", "configmaps,secrets,services,clusterrolebindings", "-A", "-o", "custom-columns=:.metadata.name,:.metadata.resourceVersion"),
		s.kubectl(t, "get", "uniteddaemonsets,daemonsets,deployments,nodepools", "-A", "-o", "custom-columns=:.metadata.name,:.metadata.generation"))
}

func (s *testSetup) rerunChangesNothing(t *testing.T) {
	before := s.snapshot(t)
	require.Contains(t, s.yurtadm(t, s.initArgs(t)...), "Nothing was changed")
	require.Contains(t, s.yurtadm(t, "join", "--pool", "one", "--hosts", s.addresses("edge1", "edge2")), "Nothing was changed")
	require.Contains(t, s.yurtadm(t, "join", "--pool", "two", "--hosts", s.addresses("edge3")), "Nothing was changed")
	require.Contains(t, s.yurtadm(t, "apply", "-f", s.writeFile(t, "Exported", s.yurtadmOutput(t, "config", "export")), "--prune"), "nothing to do")
	require.Equal(t, before, s.snapshot(t))
}

func (s *testSetup) badInputChangesNoCluster(t *testing.T) {
	before, v2 := s.snapshot(t), repoPath(t, "dist", "demo-v2.tar")
	s.requireFailure(t, []string{"upgrade", "--pool", "", "--image", v2}, "does not select all pools")
	s.requireFailure(t, []string{"upgrade", "--pool", "one,tow", "--image", v2}, `pool "tow" not found`, "one, two")
	s.requireFailure(t, []string{"upgrade", "--pool", "one", "--image", v2, "--daemon", "helo"}, `daemon "helo" not found`, "kube-system/hello")
	s.requireFailure(t, []string{"upgrade", "--pool", "one", "--daemon", "hello", "--set", "nope=example.com/web:7"}, `no container "nope"`)
	s.requireFailure(t, []string{"upgrade", "--pool", "one", "--image", writeCorruptImage(t, "demo-v2.tar")}, "corrupt.tar")
	require.Contains(t, s.yurtadm(t, "upgrade", "--pool", "one", "--image", v2, "--dry-run"), "Pool one: update hello from 1 to 2")
	s.requireFailure(t, []string{"join", "--pool", "three", "--hosts", s.addresses("edge4") + ",10.77.0.200"}, "10.77.0.200", "Nothing was changed")
	s.requireFailure(t, []string{"join", "--pool", "two", "--hosts", s.addresses("edge1")}, `is in pool "one"`)
	s.requireFailure(t, s.initArgs(t, "--image", v2), "was created with different settings", "demo-v2")

	s.runOn(t, "edge4", "hostname EDGE1")
	s.requireFailure(t, []string{"join", "--pool", "two", "--hosts", s.addresses("edge4")}, "has the same name (edge1) as "+s.addresses("edge1"))
	s.runOn(t, "edge4", "hostname Edge4; test ! -e /etc/yurtadm")

	saved, err := os.ReadFile(filepath.Join(s.home, ".yurtadm/clusters/shops/Clusterfile"))
	require.NoError(t, err)
	other := s.writeFile(t, ".yurtadm/clusters/markets/Clusterfile", strings.ReplaceAll(string(saved), "shops", "markets"))
	s.requireFailure(t, []string{"status"}, "several clusters: markets, shops", "--cluster")
	require.Contains(t, s.yurtadmOutput(t, "status", "--cluster", "shops"), "Cluster shops")
	require.NoError(t, os.RemoveAll(filepath.Dir(other)))

	require.Equal(t, before, s.snapshot(t))
}

// requireCNIPluginVersion checks that a host has exactly the CNI plugins of one upstream version, such as "1.8".
func (s *testSetup) requireCNIPluginVersion(t *testing.T, host, version string) {
	t.Helper()
	for _, plugin := range []string{"bridge", "host-local", "loopback", "portmap"} {
		require.Equal(t, builtChecksum(t, "cni-plugins-"+version, plugin), s.runOn(t, host, "sha256sum </opt/cni/bin/"+plugin), "%s on %s", plugin, host)
	}
}

// builtChecksum returns the sha256sum output for a program of an upstream component (part), such as "cni-plugins-1.8".
func builtChecksum(t *testing.T, part, program string) string {
	data, err := os.ReadFile(filepath.Join(runRepoScript(t, "build-upstream.sh", part), program))
	require.NoError(t, err)
	return sha256sumOutput(data)
}

// sha256sumOutput returns what sha256sum prints for its input.
func sha256sumOutput(data []byte) string { return fmt.Sprintf("%x  -", sha256.Sum256(data)) }

func (s *testSetup) upgradeChangesOnePool(t *testing.T) {
	require.Equal(t, "1", s.servedVersion(t, "hello", "edge1"))
	s.requireCNIPluginVersion(t, "edge1", "1.8")
	untouched := func() []string {
		return slices.Concat(
			podAndContainerIDs(s.pods(t, onNode("edge3"))), podAndContainerIDs(s.pods(t, onNode("cp2"))),
			podAndContainerIDs(s.pods(t, withAppName("pod-network"))), podAndContainerIDs(s.pods(t, withAppName("kube-proxy"))), podAndContainerIDs(s.pods(t, withAppName("coredns"))),
			[]string{s.hostStateFingerprint(t, "edge3"), s.hostStateFingerprint(t, "cp2")})
	}
	before := untouched()

	upgrade := []string{"upgrade", "--pool", "one", "--image", repoPath(t, "dist", "demo-v2.tar"), "--soak", "0"}
	s.yurtadm(t, upgrade...)
	for _, node := range []string{"edge1", "edge2"} {
		pods := s.pods(t, withAppName("hello"), onNode(node))
		require.True(t, len(pods) == 1 && isReady(&pods[0]), "upgrade exited before the rollout completed")
		s.requireCNIPluginVersion(t, node, "1.9")
		require.Equal(t, "2", s.servedVersion(t, "hello", node))
	}
	require.Equal(t, "1", s.servedVersion(t, "hello", "edge3"))
	s.requireCNIPluginVersion(t, "edge3", "1.8")
	require.Equal(t, before, untouched())

	st := s.status(t)
	require.Equal(t, []string{"2", "v1.9.1", "1", "v1.8.0"},
		[]string{st.version("one", "hello"), st.version("one", "cni"), st.version("two", "hello"), st.version("two", "cni")})
	require.Contains(t, s.yurtadm(t, upgrade...), "already runs these versions")
	require.Contains(t, s.yurtadm(t, s.initArgs(t)...), "Nothing was changed", "init must not undo an upgrade")
}

func (s *testSetup) firstControlPlaneFails(t *testing.T) {
	readySince := func() map[string]metav1.Time {
		var nodes corev1.NodeList
		require.NoError(t, s.api.List(t.Context(), &nodes))
		since := map[string]metav1.Time{}
		for _, node := range nodes.Items {
			for _, c := range node.Status.Conditions {
				if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
					since[node.Name] = c.LastTransitionTime
				}
			}
		}
		return since
	}
	before := readySince()
	// A real power failure closes no connections, so disconnect the host first.
	cp1 := s.lab.Host("cp1")
	require.NoError(t, errors.Join(cp1.Disconnect(), cp1.PowerOff()))

	require.Contains(t, s.yurtadm(t, "join", "--pool", "two", "--hosts", s.addresses("edge4")), s.addresses("cp1")+" is skipped")
	s.connect(t)
	s.yurtadm(t, "upgrade", "--pool", "two", "--image", repoPath(t, "dist", "demo-v2.tar"), "--daemon", "hello", "--soak", "0")
	require.Equal(t, "2", s.servedVersion(t, "hello", "edge4"))
	s.requireCNIPluginVersion(t, "edge4", "1.8")
	s.yurtadm(t, "upgrade", "--pool", "two", "--daemon", "hello", "--set", "hello=yurtadm.local/hello:1", "--soak", "0")
	require.Equal(t, "1", s.servedVersion(t, "hello", "edge3"))
	s.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:8", serveVersionScript))
	require.Contains(t, strings.Join(s.status(t).Problems, "\n"), "the API server on cp1: ")

	// By the time that cp1 is not Ready, any other failed node would not be Ready either.
	eventually(t, 3*time.Minute, func() error {
		if _, ready := readySince()["cp1"]; ready {
			return errors.New("cp1 is still Ready")
		}
		return nil
	})
	after := readySince()
	delete(before, "cp1")
	delete(after, "edge4")
	require.Equal(t, before, after)

	require.NoError(t, errors.Join(cp1.Reconnect(), cp1.PowerOn(t.Context())))
	pools := map[string]string{"cp1": "", "cp2": "", "cp3": "", "edge1": "one", "edge2": "one", "edge3": "two", "edge4": "two"}
	eventually(t, 3*time.Minute, func() error { return s.status(t).checkHealthy(pools) })
	const listStore = "cd /var/lib/yurtadm/store; sha256sum index.json; ls blobs/sha256"
	eventually(t, 2*time.Minute, func() error {
		if s.runOn(t, "cp1", listStore) != s.runOn(t, "cp2", listStore) {
			return errors.New("the image store on cp1 is not in sync with cp2")
		}
		return nil
	})
	s.awaitPods(t, 1, withAppName("coredns"), onNode("cp1"))
	s.requireServerReachable(t, "client")
}

// requireClean checks that a host has no file and no process of a cluster.
func (s *testSetup) requireClean(t *testing.T, host string) {
	t.Helper()
	require.Empty(t, s.runOn(t, host, `find /etc /var/lib /usr/local /opt $(ls -d /var/log/yurtadm-audit 2>/dev/null) ! -path '/var/lib/systemd/*' \( -ipath '*yurt*' -o -ipath '*kube*' \)
		pidof kubelet containerd yurt-node etcd || true`), host)
}

func (s *testSetup) nodeNames(t *testing.T) string {
	return s.kubectl(t, "get", "nodes", "-o", "jsonpath={.items[*].metadata.name}")
}

func (s *testSetup) pruneRemovesANode(t *testing.T) {
	before, without := s.defaultNamespacePodIDs(t), s.export(t)
	without.removeHost(t, s.addresses("edge4"))
	file := s.saveClusterfile(t, without)
	// Needs is the flag without which the plan skips a change.
	require.Equal(t, "--prune", s.dryRun(t, "apply", "-f", file).find(t, "remove-node", "edge4").Needs)
	s.requireFailure(t, []string{"apply", "-f", file, "--prune"}, "add --yes")
	s.requireVolumeKept(t, s.yurtadm(t, "apply", "-f", file, "--prune", "--yes"))
	require.Equal(t, "cp1 cp2 cp3 edge1 edge2 edge3", s.nodeNames(t))
	require.NotContains(t, s.export(t).addresses(), s.addresses("edge4"))
	s.requireClean(t, "edge4")
	require.Equal(t, before, s.defaultNamespacePodIDs(t))
}

func (s *testSetup) resetRemovesANode(t *testing.T) {
	before := s.defaultNamespacePodIDs(t)
	// claimsGetLocalVolumes has created the claim named "deleted", with a volume on edge2.
	require.Contains(t, s.yurtadm(t, "reset", "--yes", "--delete-volumes", "--hosts", s.addresses("edge2")), "delete the local volume of claim default/deleted")
	s.kubectl(t, "delete", "pvc", "deleted")
	require.Equal(t, "cp1 cp2 cp3 edge1 edge3", s.nodeNames(t))
	require.NotContains(t, s.export(t).addresses(), s.addresses("edge2"))
	s.requireClean(t, "edge2")
	require.Equal(t, before, s.defaultNamespacePodIDs(t))
}

func (s *testSetup) restoreRollsBack(t *testing.T) {
	before := s.defaultNamespacePodIDs(t)
	saved := filepath.Join(t.TempDir(), "shops.backup")
	s.yurtadm(t, "token", "create", "--pool", "one")
	s.yurtadm(t, "backup", "-o", saved)
	s.requireFailure(t, []string{"backup", "-o", saved}, "already exists")
	require.Len(t, s.awaitBackups(t, "scheduled", 3), 3)
	s.kubectl(t, "delete", "secret", "plain")
	s.kubectl(t, "create", "configmap", "too-late")

	s.requireFailure(t, []string{"restore", saved}, "add --yes")
	s.yurtadm(t, "restore", saved, "--yes")
	s.connect(t)
	require.JSONEq(t, "[]", s.yurtadmOutput(t, "token", "list", "-o", "json"))
	require.Equal(t, "secret/plain\n", s.kubectl(t, "get", "secret/plain", "configmap/too-late", "--ignore-not-found", "-o", "name"))
	pools := map[string]string{"cp1": "", "cp2": "", "cp3": "", "edge1": "one", "edge3": "two"}
	eventually(t, 3*time.Minute, func() error { return s.status(t).checkHealthy(pools) })
	require.Equal(t, before, s.defaultNamespacePodIDs(t))
	s.runPod(t, "after", "edge1")
}
