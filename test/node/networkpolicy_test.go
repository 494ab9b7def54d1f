//go:build e2e && linux

package node

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/test/kwok"
)

const (
	rulesNamespace = "yurtadm-network-policy"
	settleTimeout  = 15 * time.Second
)

// workload is a pod in the API and in a network namespace. It answers on the TCP ports 7, which is named echo, 8 and 9.
// Names such as "till" (a cash register) and "guest" are those of sample applications.
type workload struct {
	namespace
	pod     *corev1.Pod
	address string
}

func createPod(t *testing.T, cluster *api, h *host, namespace, app string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: app, Labels: labels.Set{"app": app}},
		Spec:       corev1.PodSpec{NodeName: h.node.Name, Containers: []corev1.Container{{Name: "c", Image: "c", Ports: []corev1.ContainerPort{{Name: "echo", ContainerPort: 7}}}}},
	}
	require.NoError(t, cluster.Await(timeoutContext(t), "the namespace to accept pods", func() error { return cluster.Create(t.Context(), pod) }))
	return pod
}

func (h *host) runPod(pod *corev1.Pod) workload {
	h.t.Helper()
	ns := newNamespace(h.t)
	var result struct {
		IPs []struct{ Address netip.Prefix }
	}
	require.NoError(h.t, json.Unmarshal(h.attach(ns, pod.Namespace, pod.UID), &result))
	for _, port := range []string{":7", ":8", ":9"} {
		ns.serve(port, echo)
	}
	return workload{ns, pod, result.IPs[0].Address.Addr().String()}
}

func newWorkload(t *testing.T, cluster *api, h *host, namespace, app string) workload {
	t.Helper()
	w := h.runPod(createPod(t, cluster, h, namespace, app))
	patch := fmt.Appendf(nil, `{"status": {"podIP": %q, "podIPs": [{"ip": %[1]q}]}}`, w.address)
	require.NoError(t, cluster.Status().Patch(t.Context(), w.pod, client.RawPatch(types.MergePatchType, patch)))
	return w
}

func (ns namespace) reaches(address string) bool {
	conn, err := openInNamespace(ns, func() (net.Conn, error) { return net.DialTimeout("tcp", address, 300*time.Millisecond) })
	return err == nil && conn.Close() == nil
}

func (ns namespace) awaitAllowed(address string) {
	ns.t.Helper()
	require.Eventually(ns.t, func() bool { return ns.reaches(address) }, settleTimeout, pollInterval, "%s is denied", address)
}

func (ns namespace) awaitDenied(address string) {
	ns.t.Helper()
	require.Eventually(ns.t, func() bool { return !ns.reaches(address) }, settleTimeout, pollInterval, "%s is allowed", address)
}

// restartPodNetwork uses the default resync period, so that no change is noticed only because of a resync.
func (h *host) restartPodNetwork(flags ...string) {
	h.stopPodNetwork()
	h.stopPodNetwork = h.startDaemon("+net_admin", append([]string{"network", "--node-name", h.node.Name, "--pod-subnet=10.244.0.0/16", "--service-subnet=10.96.0.0/16"}, flags...)...)
}

func (h *host) hasPolicyRules() bool {
	return strings.Contains(h.run("nft list ruleset"), "hook forward")
}

// startPolicyCluster runs the real controller, and tells it by a DaemonSet without pods that the pod network enforces
// NetworkPolicies.
func startPolicyCluster(t *testing.T) *api {
	cluster, err := kwok.Start(t.Context(), kwok.Options{NodeLeaseDuration: time.Hour})
	require.NoError(t, err)
	t.Cleanup(func() {
		cluster.Stop()
		_ = os.RemoveAll(cluster.Dir)
	})
	for _, object := range readObjects(t, imageDir+"/manifests/yurt-node.yaml") {
		require.NoError(t, cluster.Create(t.Context(), object))
	}
	// This API server has no Node authorizer, which lets a kubelet patch its own Node.
	role := &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: "node-status"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes/status"}, Verbs: []string{"patch"}}},
	}
	require.NoError(t, cluster.Create(t.Context(), role))
	require.NoError(t, cluster.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "system:nodes"}},
	}))
	var daemon v1alpha1.UnitedDaemonSet
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(readObjects(t, imageDir+"/daemons/pod-network.yaml")[0].Object, &daemon))
	daemon.Spec.Template.Spec.NodeSelector = labels.Set{"example.com/none": "true"}
	require.NoError(t, cluster.Create(t.Context(), &appsv1.DaemonSet{
		ObjectMeta: daemon.ObjectMeta,
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: daemon.Spec.Template.Labels}, Template: *daemon.Spec.Template},
	}))
	for _, name := range []string{"shop", "office"} {
		require.NoError(t, cluster.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	return newAPI(t, cluster)
}

func TestNetworkPolicy(t *testing.T) {
	cluster := startPolicyCluster(t)
	router := newNamespace(t)
	router.run("sysctl -w net.ipv4.ip_forward=1")
	router.serve(":7", echo)
	// Host N has the address 10.0.N.2, and the router has 10.0.N.1.
	a, b := newHost(t, cluster, router, 1), newHost(t, cluster, router, 2)
	a.run("mkdir -p /run/yurtadm/ipam")
	a.restartPodNetwork("--network-policy")
	till, scanner, guest := newWorkload(t, cluster, a, "shop", "till"), newWorkload(t, cluster, a, "shop", "scanner"), newWorkload(t, cluster, a, "office", "guest")
	auditor, remoteGuest := newWorkload(t, cluster, b, "office", "auditor"), newWorkload(t, cluster, b, "office", "guest")
	const service = "10.96.0.7:7"
	a.run("nft add table ip proxy ; add chain ip proxy pre { type nat hook prerouting priority -100 ; } ; add rule ip proxy pre ip daddr 10.96.0.7 dnat to " + till.address)
	ruleSets := func() (names []string) {
		var list corev1.ConfigMapList
		require.NoError(t, cluster.List(t.Context(), &list, client.InNamespace(rulesNamespace)))
		for _, rules := range list.Items {
			if rules.Name != "kube-root-ca.crt" {
				names = append(names, rules.Name)
			}
		}
		return names
	}

	t.Log("Without a policy there are no rules.")
	remoteGuest.awaitAllowed(till.address + ":7")
	guest.awaitAllowed(service)
	require.False(t, a.hasPolicyRules())
	require.Empty(t, ruleSets())

	t.Log("A policy applies on the bridge, between nodes and through a Service, but not to the pod's node or to replies.")
	policy := &networkingv1.NetworkPolicy{}
	require.NoError(t, yaml.UnmarshalStrict([]byte(`
metadata: {namespace: shop, name: till}
spec:
  podSelector: {matchLabels: {app: till}}
  ingress:
  - from: [{podSelector: {}}]
    ports: [{port: echo}, {protocol: UDP, port: 53}, {protocol: SCTP}]
  - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: office}}, podSelector: {matchLabels: {app: auditor}}}]
    ports: [{port: 8, endPort: 9}]
  egress:
  - to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.2.0/24, 10.244.0.0/16]}}]
`), policy))
	require.NoError(t, cluster.Create(t.Context(), policy))
	guest.awaitDenied(till.address + ":7")
	for i, c := range []struct {
		from    namespace
		to      string
		allowed bool
	}{
		{scanner.namespace, till.address + ":7", true}, {scanner.namespace, till.address + ":8", false},
		{scanner.namespace, service, true}, {guest.namespace, service, false},
		{auditor.namespace, till.address + ":7", false}, {auditor.namespace, till.address + ":8", true}, {auditor.namespace, till.address + ":9", true},
		{remoteGuest.namespace, till.address + ":8", false}, {remoteGuest.namespace, scanner.address + ":8", true},
		{a.namespace, till.address + ":9", true}, {b.namespace, till.address + ":9", false},
		{till.namespace, "10.0.1.1:7", true}, {till.namespace, "10.0.2.1:7", false}, {till.namespace, scanner.address + ":7", false},
		{guest.namespace, "10.0.2.1:7", true},
	} {
		if c.allowed {
			c.from.awaitAllowed(c.to)
		} else {
			require.False(t, c.from.reaches(c.to), "case %d: %s", i, c.to)
		}
	}
	dns := till.listenUDP(":53")
	require.True(t, canSendUDP(dns, scanner.namespace, till.address+":53", []byte("?")))
	require.False(t, canSendUDP(dns, guest.namespace, till.address+":53", []byte("?")))
	require.Contains(t, a.run("nft list chain ip yurtadm policy-ingress"), "sctp dport")
	require.Equal(t, []string{"no-site"}, ruleSets()) // Each site has a rule set. Nodes without a site share this one.

	t.Log("Flushed rules come back.")
	a.run("nft flush ruleset")
	require.Eventually(t, a.hasPolicyRules, 5*time.Second, pollInterval)
	guest.awaitDenied(till.address + ":7")

	t.Log("A new pod waits for its rules, unless its namespace has no policy.")
	require.NoError(t, cluster.KillController(t.Context()))
	newScanner, newGuest := newWorkload(t, cluster, a, "shop", "scanner"), newWorkload(t, cluster, a, "office", "guest")
	guest.awaitAllowed(newGuest.address + ":7")
	require.False(t, guest.reaches(newScanner.address+":7"))
	require.False(t, newScanner.reaches(guest.address+":7"))
	require.NoError(t, cluster.StartController(t.Context()))
	newScanner.awaitAllowed(till.address + ":7")

	t.Log("A node that cannot save its rules says so on its Node.")
	hasProblem := func() bool {
		var node corev1.Node
		return cluster.Get(t.Context(), client.ObjectKeyFromObject(a.node), &node) == nil &&
			slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == "NetworkPolicyProblem" })
	}
	const saved = "/var/lib/yurtadm/network/policy.json"
	a.run("mount --bind " + saved + " " + saved)
	createPod(t, cluster, a, "shop", "pending")
	require.Eventually(t, hasProblem, settleTimeout, 5*pollInterval)
	a.run("umount " + saved)
	require.Eventually(t, func() bool { return !hasProblem() }, settleTimeout, 5*pollInterval)

	t.Log("After an offline reboot no pod starts before the rules, and they follow pods that get each other's addresses.")
	a.stopYurtNode()
	a.stopPodNetwork()
	a.run("nft flush ruleset")
	a.run("rm -r /run/yurtadm/ipam /var/lib/yurtadm/ipam")
	for _, w := range []workload{till, scanner, guest, newScanner, newGuest} {
		w.run("ip link delete eth0")
	}
	started := make(chan workload, 1)
	go func() { started <- a.runPod(guest.pod) }()
	require.Never(t, func() bool { return len(started) > 0 }, time.Second, pollInterval)
	a.restartPodNetwork("--network-policy")
	require.Eventually(t, func() bool { return len(started) > 0 }, settleTimeout, pollInterval)
	guest = <-started
	require.Equal(t, till.address, guest.address)
	till, scanner = a.runPod(till.pod), a.runPod(scanner.pod)
	scanner.awaitAllowed(till.address + ":7")
	scanner.awaitAllowed(guest.address + ":8")
	require.False(t, guest.reaches(till.address+":7"))

	t.Log("The rules stop applying under a pod network daemon without NetworkPolicy support.")
	a.stopYurtNode = cluster.startYurtNode(a.namespace, a.node.Name, "controlPlanes: [127.0.0.1]")
	a.restartPodNetwork()
	guest.awaitAllowed(till.address + ":7")
	a.restartPodNetwork("--network-policy")
	require.False(t, guest.reaches(till.address+":7"))

	t.Log("Turning enforcement off, or deleting the last policy, removes the rules everywhere.")
	setFeatureLabel := func(value string) {
		patch := fmt.Appendf(nil, `{"metadata": {"labels": {"yurtadm.io/network-policy": %s}}}`, value)
		require.NoError(t, cluster.Patch(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}, client.RawPatch(types.MergePatchType, patch)))
	}
	isRemoved := func() bool {
		return !a.hasPolicyRules() && !b.hasPolicyRules() && a.command("test", "-e", saved).Run() != nil
	}
	setFeatureLabel(`"disabled"`)
	require.Eventually(t, isRemoved, settleTimeout, 5*pollInterval)
	setFeatureLabel("null")
	guest.awaitDenied(till.address + ":7")
	require.NoError(t, cluster.Delete(t.Context(), policy))
	require.Eventually(t, isRemoved, settleTimeout, 5*pollInterval)
	guest.awaitAllowed(till.address + ":7")
	require.Empty(t, ruleSets())
}
