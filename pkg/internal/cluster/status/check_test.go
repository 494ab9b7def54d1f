package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func now() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now().Add(-d)) }

func testNode(name string, ready corev1.ConditionStatus, since time.Duration) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Set{openyurt.NodePoolLabel: "one"}},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastTransitionTime: ago(since)}},
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}},
		},
	}
}

func reachableHost(node string) observedHost {
	return observedHost{node: node, Host: state.Host{Host: clusterfile.Host{Address: node + ".example"}, Observed: state.ObservedHost{
		Identity: state.Identity{Node: node}, Facts: &host.Facts{Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}},
	}}}
}

// programsPod returns a pod of the daemon "programs" on edge1, whose release has the kubelet settings of a spec.
func programsPod(t *testing.T, d daemons.Daemon, spec *clusterfile.Cluster) corev1.Pod {
	settings, err := yaml.Marshal(render.KubeletConfig(spec))
	require.NoError(t, err)
	multiArch, err := json.Marshal(release.MultiArch{Format: release.Format, Settings: []release.ConfigFile{{Path: state.KubeletConfigFile, Text: string(settings)}}})
	require.NoError(t, err)
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: "programs-a", Labels: labels.Set{apps.DaemonLabel: d.ID(), apps.RevisionLabel: "r1"}},
		Spec:       corev1.PodSpec{NodeName: "edge1", InitContainers: []corev1.Container{{Env: []corev1.EnvVar{{Name: release.EnvVar, Value: string(multiArch)}}}}},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

func newHealthyCluster(t *testing.T) *observed {
	spec := &clusterfile.Cluster{ServiceSubnet: netip.MustParsePrefix("10.96.0.0/12"), Hosts: []clusterfile.Host{{Address: "edge1.example", Pool: "one"}}}
	programs := daemons.Daemon{BaseTemplate: &corev1.PodTemplateSpec{}, UnitedDaemonSet: &apps.UnitedDaemonSet{
		ObjectMeta: render.KubeSystemMeta(nodeconfig.ProgramsDaemon),
		Status:     apps.UnitedDaemonSetStatus{Subsets: []apps.SubsetStatus{{Name: apps.DefaultSubset, Phase: apps.PhaseDone, TargetRevision: "r1"}}},
	}}
	return &observed{
		now: now(), record: &state.Record{Spec: spec, HostEntries: []state.HostEntry{{Address: "edge1.example", Node: "edge1"}}},
		nodesListed: true, nodes: []corev1.Node{testNode("edge1", corev1.ConditionTrue, time.Hour), testNode("edge2", corev1.ConditionTrue, time.Hour)},
		hosts: []observedHost{reachableHost("edge1"), reachableHost("edge2")},
		pools: []daemons.Pool{{Name: "one"}}, daemons: []daemons.Daemon{programs}, pods: []corev1.Pod{programsPod(t, programs, spec)},
		etcdMembers: []EtcdMemberStatus{{Name: "cp1", Healthy: true}}, apiServers: []ControlPlaneStatus{{Node: "cp1", Ready: true}},
	}
}

// addPod adds a pod on edge1 that has never been Ready.
func (o *observed) addPod(namespace, waitsFor string, age time.Duration) *corev1.Pod {
	o.pods = append(o.pods, corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web", CreationTimestamp: ago(age)}, Spec: corev1.PodSpec{NodeName: "edge1"},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: waitsFor}}}}},
	})
	return &o.pods[len(o.pods)-1]
}

func (o *observed) addClaim(class string, annotations map[string]string) {
	o.storageClasses = []storagev1.StorageClass{{ObjectMeta: metav1.ObjectMeta{Name: "local"}, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}}
	o.pendingPVCs = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data", Annotations: annotations}, Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: &class}}}
}

func (o *observed) addPortFilterCondition(reason string) {
	conditions := &o.nodes[0].Status.Conditions
	*conditions = append(*conditions, corev1.NodeCondition{Type: nodeconfig.PortFilterCondition, Status: corev1.ConditionTrue, Reason: reason, Message: "the cause"})
}

func TestOnlyUnfilteredLoopbackPortsAreAProblem(t *testing.T) {
	for reason, want := range map[string]Severity{
		nodeconfig.FilterClientsOnly: Warning, nodeconfig.FilterByNftables: Warning, nodeconfig.FilterMissing: Problem, "OfALaterRelease": Problem,
	} {
		o := newHealthyCluster(t)
		o.addPortFilterCondition(reason)
		lines := describe(o.findings(), want)
		require.Len(t, lines, 1, reason)
		require.Contains(t, lines[0], "the cause")
	}
}

func (o *observed) setMissing(kind, name string) {
	o.missingObjects, _ = kube.Decode(fmt.Sprintf("apiVersion: v1\nkind: %s\nmetadata: {name: %s}", kind, name))
}

func TestEachFaultHasItsCodeAndNoOther(t *testing.T) {
	const old, recent, none = time.Hour, 30 * time.Second, Code("")
	unreachable := state.ObservedHost{Err: &host.UnreachableError{}}
	pressure := func(since time.Duration) func(*observed) {
		return func(o *observed) {
			conditions := &o.nodes[0].Status.Conditions
			*conditions = append(*conditions, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue, LastTransitionTime: ago(since)})
		}
	}
	rollout := func(phase apps.Phase, revision string) func(*observed) {
		return func(o *observed) {
			o.daemons[0].Status.Subsets[0].Phase, o.daemons[0].Status.Subsets[0].TargetRevision = phase, revision
		}
	}
	kubeletStarts := func(count int, apart, last time.Duration) func(*observed) {
		return func(o *observed) {
			starts := make([]time.Time, count)
			for i := range starts {
				starts[i] = ago(last + time.Duration(i)*apart).Time
			}
			o.kubeletStarts = map[string][]time.Time{"edge1": starts}
		}
	}
	for _, test := range []struct {
		name string
		want Code
		edit func(*observed)
	}{
		{"healthy", none, func(*observed) {}},
		{"offline node, with its pod", NodeNotReady, func(o *observed) {
			o.nodes[0] = testNode("edge1", corev1.ConditionUnknown, old)
			o.addPod("kube-system", "CrashLoopBackOff", old)
		}},
		{"node not Ready for a moment", none, func(o *observed) { o.nodes[0] = testNode("edge1", corev1.ConditionFalse, recent) }},
		{"pod of a node that has just reconnected", none, func(o *observed) {
			o.nodes[0] = testNode("edge1", corev1.ConditionTrue, recent)
			o.addPod("shop", "ContainerCreating", old)
		}},
		{"pressure", NodePressure, pressure(old)},
		{"recent pressure", none, pressure(recent)},
		{"kubelet in a crash loop", KubeletCrashing, kubeletStarts(40, 2*time.Second, 0)},
		{"kubelet that has just begun to crash", none, kubeletStarts(10, 2*time.Second, 0)},
		{"kubelet that has recovered", none, kubeletStarts(40, 2*time.Second, time.Minute)},
		{"kubelet that an upgrade restarted", none, kubeletStarts(3, recent, recent)},
		{"cordon", NodeCordoned, func(o *observed) { o.nodes[0].Spec.Unschedulable = true }},
		{"deleted Node", NodeMissing, func(o *observed) { o.nodes = o.nodes[1:] }},
		{"nodes that could not be listed", none, func(o *observed) { o.nodes, o.nodesListed = nil, false }},
		{"address of the API server", NodeAddressConflict, func(o *observed) {
			o.nodes[0].Labels[openyurt.EdgeWorkerLabel], o.record.Spec.ControlPlaneEndpoint = "true", "192.0.2.1:6443"
		}},
		{"address of a control plane", NodeAddressConflict, func(o *observed) {
			o.nodes[0].Labels[openyurt.EdgeWorkerLabel], o.nodes[1].Labels["node-role.kubernetes.io/control-plane"] = "true", ""
		}},
		{"address of another node", none, func(o *observed) { o.nodes[0].Labels[openyurt.EdgeWorkerLabel] = "true" }},
		{"open loopback ports", LoopbackPortsExposed, func(o *observed) { o.addPortFilterCondition(nodeconfig.FilterMissing) }},
		{"wrong clock", ClockSkew, func(o *observed) {
			o.nodes[0].Status.Conditions = append(o.nodes[0].Status.Conditions, corev1.NodeCondition{Type: nodeconfig.ClockCondition, Status: corev1.ConditionTrue, Message: "behind"})
		}},
		{"unreachable address", NodeAddressStale, func(o *observed) { o.hosts[0].Observed = unreachable }},
		{"address reused by another host", NodeAddressStale, func(o *observed) { o.hosts[0].Observed.Identity.Node = "edge2" }},
		{"node that has moved", NodeAddressStale, func(o *observed) {
			o.record.HostEntries[0].Address, o.record.HostEntries[0].IP, o.record.Spec.Hosts[0].Address = "192.0.2.9", netip.MustParseAddr("192.0.2.9"), "192.0.2.9"
			o.hosts[0].Observed, o.hosts[0].reachableInCluster = unreachable, true
		}},
		{"no new address", NodeAddressLost, func(o *observed) {
			o.nodes[0].Status.Conditions = append(o.nodes[0].Status.Conditions, corev1.NodeCondition{Type: nodeconfig.AddressCondition, Status: corev1.ConditionTrue})
		}},
		{"gossip port in use", SiteGossipFailing, func(o *observed) {
			o.nodes[0].Status.Conditions = append(o.nodes[0].Status.Conditions, corev1.NodeCondition{Type: nodeconfig.GossipCondition, Status: corev1.ConditionTrue})
		}},
		{"no link for remote access", RemoteAccessFailing, func(o *observed) {
			o.nodes[0].Status.Conditions = append(o.nodes[0].Status.Conditions, corev1.NodeCondition{Type: nodeconfig.RemoteAccessProblemCondition, Status: corev1.ConditionTrue})
		}},
		{"no link just after an outage", none, func(o *observed) {
			o.nodes[0].Status.Conditions = append(o.nodes[0].Status.Conditions,
				corev1.NodeCondition{Type: nodeconfig.RemoteAccessProblemCondition, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(o.now)})
		}},
		{"no room for the site's blobs", SiteSharingFailing, func(o *observed) {
			o.nodes[0].Status.Conditions = append(o.nodes[0].Status.Conditions, corev1.NodeCondition{Type: nodeconfig.ShareCondition, Status: corev1.ConditionTrue})
		}},
		{"slow staged download", none, func(o *observed) {
			o.addPod("kube-system", "ContainerCreating", old)
			o.pods[len(o.pods)-1].Labels = map[string]string{nodeconfig.StagingLabel: "a"}
		}},
		{"failing staged download", StagingFailing, func(o *observed) {
			o.addPod("kube-system", "ImagePullBackOff", old)
			o.pods[len(o.pods)-1].Labels = map[string]string{nodeconfig.StagingLabel: "a"}
		}},
		{"lost address", NodeAddressStale, func(o *observed) { o.hosts[0].Observed.Facts.Addresses = nil }},
		{"host that has just gone down", none, func(o *observed) { o.hosts[0].Observed, o.hosts[0].noHeartbeat = unreachable, true }},
		{"host that only the cluster reaches", CheckFailed, func(o *observed) { o.hosts[0].Observed, o.hosts[0].reachableInCluster = unreachable, true }},
		{"unreachable site", CheckFailed, func(o *observed) { o.hosts[0].Observed, o.nodes[0].Labels[nodeconfig.SiteLabel] = unreachable, "far" }},
		{"refused login", CheckFailed, func(o *observed) { o.hosts[0].Observed = state.ObservedHost{Err: errors.New("refused")} }},
		{"failed list", CheckFailed, func(o *observed) { o.addCheckFailure("the pods", errors.New("timeout")) }},
		{"system pod", SystemPodNotRunning, func(o *observed) { o.addPod("kube-system", "CreateContainerError", old) }},
		{"crash loop", WorkloadCrashing, func(o *observed) { o.addPod("shop", "CrashLoopBackOff", old) }},
		{"crash loop that was Ready for a moment", WorkloadCrashing, func(o *observed) {
			pod := o.addPod("shop", "CrashLoopBackOff", old)
			pod.Status.ContainerStatuses[0].RestartCount = 5
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: ago(recent)}}
		}},
		{"pod whose host has rebooted several times", none, func(o *observed) {
			pod := o.addPod("shop", "CrashLoopBackOff", old)
			pod.Status.ContainerStatuses[0].RestartCount = 5
			pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"}}
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: ago(recent)}}
		}},
		{"unschedulable", WorkloadUnschedulable, func(o *observed) { o.addPod("shop", "", old).Spec.NodeName = "" }},
		{"pull", ImagePullFailing, func(o *observed) { o.addPod("shop", "ImagePullBackOff", old) }},
		{"create", ContainerCreateFailing, func(o *observed) { o.addPod("shop", "CreateContainerError", old) }},
		{"new pod", none, func(o *observed) { o.addPod("shop", "ErrImagePull", recent) }},
		{"evicted pod that was replaced", none, func(o *observed) { o.addPod("shop", "", old).Status.Phase = corev1.PodFailed }},
		{"claim of no class", ClaimPending, func(o *observed) { o.addClaim("absent", nil) }},
		{"claim with no consumer", none, func(o *observed) { o.addClaim("local", nil) }},
		{"claim with a consumer", ClaimPending, func(o *observed) { o.addClaim("local", map[string]string{selectedNodeAnnotation: "edge1"}) }},
		{"failed Helm release", HelmReleaseNotDeployed, func(o *observed) {
			o.helmReleases = map[string]helm.Release{"shop": {Name: "shop", Status: "failed"}, "till": {Name: "till", Status: "deployed"}}
		}},
		{"deleted daemon", ObjectMissing, func(o *observed) { o.setMissing("UnitedDaemonSet", "coredns") }},
		{"deleted pool", NodePoolMissing, func(o *observed) { o.setMissing("NodePool", "two") }},
		{"deleted record", RecordMissing, func(o *observed) { o.record, o.recordDeleted = nil, true }},
		{"cluster of another installer", none, func(o *observed) { o.record = nil }},
		{"unfinished apply", ApplyUnfinished, func(o *observed) { o.record.ApplyStartTime = new(ago(old)) }},
		{"apply that has just begun", none, func(o *observed) { o.record.ApplyStartTime = new(ago(recent)) }},
		{"unfinished upgrade", ApplyUnfinished, func(o *observed) { o.record.UpgradeTarget = &state.ImageRef{} }},
		{"different kubelet settings", KubeletConfigStale, func(o *observed) { o.record.Spec.DNSDomain = "other" }},
		{"different settings on a control plane", KubeletConfigStale, func(o *observed) { o.hosts[0].ControlPlane, o.hosts[0].Observed.Release = true, &release.Release{} }},
		{"paused programs", KubeletConfigStale, rollout(apps.PhasePaused, "r2")},
		{"programs being updated", none, rollout(apps.PhaseProgressing, "r2")},
		{"failed rollout", RolloutStalled, rollout(apps.PhaseFailed, "r1")},
		{"node's certificate", CertificateExpiring, func(o *observed) {
			o.certificates = []Certificate{{Host: "edge1.example", File: nodeconfig.KubeletCert, Expires: ago(-old)}}
		}},
		{"etcd's quota", EtcdNearQuota, func(o *observed) { o.etcdDatabases = map[string]etcd.Database{"cp1": {Size: 90, Quota: 100}} }},
		{"etcd down", EtcdMemberUnhealthy, func(o *observed) { o.etcdMembers[0].Healthy = false }},
		{"etcd not queried", CheckFailed, func(o *observed) { o.etcdMembers[0] = EtcdMemberStatus{Unknown: true} }},
		{"API server down", APIServerNotReady, func(o *observed) { o.apiServers[0].Ready = false }},
	} {
		t.Run(test.name, func(t *testing.T) {
			o := newHealthyCluster(t)
			test.edit(o)
			got := o.status()
			if test.want == none {
				require.Empty(t, got.Findings)
				return
			}
			require.Len(t, got.Findings, 1)
			f := got.Findings[0]
			require.Equal(t, test.want, f.Code)
			require.True(t, f.Severity != "" && f.Cause != "" && f.NextStep != "", "%+v", f)
			require.Len(t, append(got.Problems, got.Warnings...), 1)
		})
	}
}

func TestNodesWithOneCauseShareALine(t *testing.T) {
	o := &observed{now: now(), nodes: []corev1.Node{
		testNode("a", corev1.ConditionUnknown, time.Hour), testNode("b", corev1.ConditionUnknown, 2*time.Hour), testNode("c", corev1.ConditionUnknown, time.Second),
	}}
	got := o.status()
	require.Len(t, got.Findings, 2)
	require.Equal(t, []string{"2 nodes, a, b (pool one; since 2029-12-31T22:00:00Z): offline; check the host's power and network, then run journalctl -u kubelet on it"}, got.Problems)
	require.Len(t, got.Transient, 1)
	require.Equal(t, []string{"c"}, lists.Map(got.TransientFindings, func(f Finding) string { return f.Node }))
}

func TestCertificateExpiryIsReportedOncePerHostThirtyDaysAhead(t *testing.T) {
	in := func(days int) metav1.Time { return metav1.NewTime(now().AddDate(0, 0, days)) }
	o := newHealthyCluster(t)
	o.certificates = []Certificate{
		{Host: "one", File: "a.crt", Expires: in(31)},
		{Host: "two", File: "a.crt", Expires: in(5)},
		{Host: "two", File: "b.crt", Expires: in(-1)},
		{Host: "three", File: "ca.crt", CA: true, Expires: in(30)},
	}
	got := o.status()
	require.Equal(t, []string{"b.crt on two expired on 2029-12-31 (since 2029-12-31T00:00:00Z); run yurtadm certs renew"}, got.Problems)
	require.Equal(t, []string{"ca.crt on three expires on 2030-01-31; yurtadm cannot replace a CA, so plan to migrate to a new cluster"}, got.Warnings)
}

func TestANodeThatIsOfflineForAWeekMayLoseItsCertificate(t *testing.T) {
	const day = 24 * time.Hour
	o := &observed{now: now(), nodes: []corev1.Node{testNode("a", corev1.ConditionUnknown, 6*day), testNode("b", corev1.ConditionUnknown, 7*day)}}
	require.Equal(t, []string{"b"}, lists.Map(o.checkOfflineNodeCertificates(), func(f Finding) string { return f.Node }))
}

func TestEmptyListsAreNotNullInJSON(t *testing.T) {
	text, err := json.Marshal((&observed{}).status())
	require.NoError(t, err)
	require.NotContains(t, string(text), "null")
}
