package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// RegisterNodes creates each Node before its kubelet does, so that it is never seen outside its pool and can
// have labels that a kubelet may not set. A control plane's kubelet registers first, so its Node is labeled
// afterwards. The labels are set only once, and the user may change them later.
func (b Builder) RegisterNodes(hosts []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.RegisterNode.Named("register node"), Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			var node corev1.Node
			err := b.Session.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &node)
			// This step sets the label on every Node, to "true" or "false".
			return metav1.HasLabel(node.ObjectMeta, openyurt.EdgeWorkerLabel), client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, h *session.Host) error {
			return retry.OnError(retry.DefaultBackoff, kube.IsConflictOrAlreadyExists, func() error {
				node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: h.Name()}}
				err := b.Session.API.Get(ctx, client.ObjectKeyFromObject(node), node)
				if client.IgnoreNotFound(err) != nil {
					return err
				}
				b.setLabelsAndTaints(h, node)
				allowRemoteShellIfNew(h, node)
				if err != nil {
					if err := b.keepPodCIDR(ctx, h, node); err != nil {
						return err
					}
					node.Status = initialNodeStatus(h)
					return b.Session.API.Create(ctx, node)
				}
				return b.Session.API.Update(ctx, node)
			})
		},
	}
}

// allowRemoteShellIfNew allows "yurtadm node shell" on a new host in no pool. A Node that is recreated for an installed
// host may have had it off.
func allowRemoteShellIfNew(h *session.Host, node *corev1.Node) {
	if !h.Observed.Managed && node.Labels[openyurt.NodePoolLabel] == "" && !metav1.HasAnnotation(node.ObjectMeta, nodeconfig.RemoteShellAnnotation) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, nodeconfig.RemoteShellAnnotation, "true")
	}
}

// initialNodeStatus gives a control plane's Node a capacity until its kubelet reports the real one. A kubelet that
// starts and finds no capacity may reject its static pods, and never retries them.
func initialNodeStatus(h *session.Host) corev1.NodeStatus {
	if !h.ControlPlane {
		return corev1.NodeStatus{}
	}
	const defaultMaxPods = 110
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(h.Observed.Facts.CPUs), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(h.Observed.Facts.Memory, resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(defaultMaxPods, resource.DecimalSI),
	}
	return corev1.NodeStatus{Capacity: capacity, Allocatable: capacity}
}

// keepPodCIDR gives a recreated Node the pod CIDR that its pods still use, if that is free. Otherwise
// yurt-node restarts them in the new CIDR.
func (b Builder) keepPodCIDR(ctx context.Context, h *session.Host, node *corev1.Node) error {
	if !h.Observed.Managed {
		return nil
	}
	data, err := host.ReadFile(ctx, h.Conn, nodeconfig.NetworkStateFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	previous, _ := nodeconfig.ParsePodCIDR(data)
	if !previous.IsValid() || !b.Desired.Record.Spec.PodSubnet.Overlaps(previous) {
		return nil
	}
	var nodes corev1.NodeList
	if err := b.Session.API.List(ctx, &nodes); err != nil {
		return err
	}
	if !slices.ContainsFunc(nodes.Items, func(other corev1.Node) bool { return other.Spec.PodCIDR == previous.String() }) {
		node.Spec.PodCIDR, node.Spec.PodCIDRs = previous.String(), []string{previous.String()}
	}
	return nil
}

func (b Builder) setLabelsAndTaints(h *session.Host, node *corev1.Node) {
	specHost := state.FindHost(b.Desired.Record.Spec, h.Address)
	set := labels.Merge(node.Labels, render.NodeLabels(b.Desired.Record, specHost))
	maps.Copy(set, labels.Set{
		corev1.LabelHostname:     h.Name(),
		corev1.LabelOSStable:     "linux",
		corev1.LabelArchStable:   h.Observed.Facts.Arch,
		openyurt.EdgeWorkerLabel: strconv.FormatBool(h.Desired.Edge),
	})
	if h.ControlPlane {
		set[constants.LabelNodeRoleControlPlane] = ""
	} else {
		set[nodeconfig.ManagedProgramsLabel] = "managed" // The daemon "programs" selects this label.
	}
	if node.Labels = set; h.ControlPlane {
		setSchedulable(node, specHost)
	}
	addTaints(node, specHost.Taints)
}

// LabelNodes sets the pool, labels and taints of the hosts' Nodes, and removes those that are only in the
// previous record. It needs no connection to the hosts.
func (b Builder) LabelNodes(hosts []*session.Host, previousRecord *state.Record) *steps.Step {
	getNodes := func(ctx context.Context, h *session.Host) (current, desired *corev1.Node, err error) {
		current = &corev1.Node{}
		if err := b.Session.API.Get(ctx, client.ObjectKey{Name: b.Desired.Record.HostEntry(h.Address).Node}, current); err != nil {
			return current, current, client.IgnoreNotFound(err)
		}
		desired = current.DeepCopy()
		previous, specHost := cmp.Or(state.FindHost(previousRecord.Spec, h.Address), &clusterfile.Host{}), state.FindHost(b.Desired.Record.Spec, h.Address)
		desired.Labels = render.MergeLabels(desired.Labels, render.NodeLabels(previousRecord, previous), render.NodeLabels(b.Desired.Record, specHost))
		desired.Spec.Taints = lists.Filter(desired.Spec.Taints, func(taint corev1.Taint) bool {
			if specHost.ControlPlane && clusterfile.IsControlPlaneTaint(taint) {
				return true // SetControlPlaneTaint decides.
			}
			matches := func(other corev1.Taint) bool { return other.MatchTaint(&taint) }
			i := slices.IndexFunc(specHost.Taints, matches)
			return i >= 0 && specHost.Taints[i].Value == taint.Value || i < 0 && !slices.ContainsFunc(previous.Taints, matches)
		})
		addTaints(desired, specHost.Taints)
		return current, desired, nil
	}
	return &steps.Step{
		Name: stepid.LabelNode.Named("set labels and taints"), Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			current, desired, err := getNodes(ctx, h)
			return equality.Semantic.DeepEqual(current, desired), err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
				_, desired, err := getNodes(ctx, h)
				if err != nil {
					return err
				}
				return b.Session.API.Update(ctx, desired)
			})
		},
	}
}

func addTaints(node *corev1.Node, taints []corev1.Taint) {
	for _, taint := range taints {
		if !slices.ContainsFunc(node.Spec.Taints, func(current corev1.Taint) bool { return current.MatchTaint(&taint) }) {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
}

// AwaitNodes waits until nodes and their system pods are Ready.
func (b Builder) AwaitNodes(hosts []*session.Host) *steps.Step {
	return steps.Await(stepid.WaitNodeReady.Named("wait for node and system pods to be Ready"), hosts, "kubelet", func(h *session.Host) string { return "node " + h.Name() }, b.checkNodeReady)
}

// checkNodeReady returns nil once a node and the system pods that belong on it are Ready, and its tunnel works.
func (b Builder) checkNodeReady(ctx context.Context, h *session.Host) error {
	var node corev1.Node
	if err := b.Session.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &node); err != nil {
		return err
	}
	if ready := kube.NodeReadyCondition(&node); ready.Status != corev1.ConditionTrue {
		return fmt.Errorf("it is not Ready: %s", ready.Message)
	}
	if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: h.Observed.IP.String()}) {
		return fmt.Errorf("its InternalIP is not yet %s", h.Observed.IP)
	}

	system := client.InNamespace(metav1.NamespaceSystem)
	var pods corev1.PodList
	if err := b.Session.API.List(ctx, &pods, system, client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		terminated := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		// Pods with these two labels only download images, for a pre-pull or for staging.
		transient := terminated || pod.DeletionTimestamp != nil || metav1.HasLabel(pod.ObjectMeta, apps.PullLabel) || metav1.HasLabel(pod.ObjectMeta, nodeconfig.StagingLabel)
		if err := kube.CheckPodReady(&pod); err != nil && !transient {
			return err
		}
	}

	var daemonSets appsv1.DaemonSetList
	if err := b.Session.API.List(ctx, &daemonSets, system, client.HasLabels{apps.RevisionLabel}); apierrors.IsForbidden(err) {
		return nil // A node that joins by token is not allowed to list DaemonSets.
	} else if err != nil {
		return err
	}
	for _, set := range daemonSets.Items {
		scheduled := labels.SelectorFromSet(set.Spec.Template.Spec.NodeSelector).Matches(labels.Set(node.Labels))
		if scheduled && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, &set) }) {
			return fmt.Errorf("DaemonSet %s has no pod on the node", set.Name)
		}
	}
	if running := lists.Find(pods.Items, func(pod *corev1.Pod) bool { return kube.CheckPodReady(pod) == nil }); running != nil {
		return b.Session.API.CheckKubeletConnection(ctx, running)
	}
	return nil
}
