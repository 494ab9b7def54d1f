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

// RegisterNodes makes each Node before its kubelet does, so that it is never seen outside its pool
// and can have labels that a kubelet may not set. A control plane's kubelet is there first; its Node
// gets them afterwards. Once a Node has had them, they are the user's to change.
func (b Builder) RegisterNodes(on []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.RegisterNode.Named("register node"), On: on,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			var node corev1.Node
			err := b.Session.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &node)
			return metav1.HasLabel(node.ObjectMeta, openyurt.EdgeWorkerLabel), client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, h *session.Host) error {
			raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
			return retry.OnError(retry.DefaultBackoff, raced, func() error {
				node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: h.Name()}}
				err := b.Session.API.Get(ctx, client.ObjectKeyFromObject(node), node)
				if client.IgnoreNotFound(err) != nil {
					return err
				}
				b.describeNode(h, node)
				if err != nil {
					if err := b.keepPodCIDR(ctx, h, node); err != nil {
						return err
					}
					node.Status = firstStatus(h)
					return b.Session.API.Create(ctx, node)
				}
				return b.Session.API.Update(ctx, node)
			})
		},
	}
}

// firstStatus gives a control plane's Node a capacity until its kubelet posts the real one. A kubelet
// that starts and finds none there may reject its static pods, and never tries them again.
func firstStatus(h *session.Host) corev1.NodeStatus {
	if !h.ControlPlane {
		return corev1.NodeStatus{}
	}
	const defaultMaxPods = 110
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(h.Has.Facts.CPUs), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(h.Has.Facts.Memory, resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(defaultMaxPods, resource.DecimalSI),
	}
	return corev1.NodeStatus{Capacity: capacity, Allocatable: capacity}
}

// keepPodCIDR gives a Node that was deleted the range in which its pods still run, if that is free.
// Failing that, yurt-node restarts them in the new one.
func (b Builder) keepPodCIDR(ctx context.Context, h *session.Host, node *corev1.Node) error {
	if !h.Has.Managed {
		return nil
	}
	data, err := host.ReadFile(ctx, h.Conn, nodeconfig.NetworkStateFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	had, _ := nodeconfig.ParsePodCIDR(data)
	if !had.IsValid() || !b.Desired.Record.Spec.PodSubnet.Overlaps(had) {
		return nil
	}
	var nodes corev1.NodeList
	if err := b.Session.API.List(ctx, &nodes); err != nil {
		return err
	}
	if !slices.ContainsFunc(nodes.Items, func(other corev1.Node) bool { return other.Spec.PodCIDR == had.String() }) {
		node.Spec.PodCIDR, node.Spec.PodCIDRs = had.String(), []string{had.String()}
	}
	return nil
}

func (b Builder) describeNode(h *session.Host, node *corev1.Node) {
	listed := state.FindHost(b.Desired.Record.Spec, h.Address)
	set := labels.Merge(node.Labels, render.NodeLabels(b.Desired.Record, listed))
	maps.Copy(set, labels.Set{
		corev1.LabelHostname:     h.Name(),
		corev1.LabelOSStable:     "linux",
		corev1.LabelArchStable:   h.Has.Facts.Arch,
		openyurt.EdgeWorkerLabel: strconv.FormatBool(h.Want.Edge),
	})
	if h.ControlPlane {
		set[constants.LabelNodeRoleControlPlane], set[corev1.LabelNodeExcludeBalancers] = "", ""
		addTaints(node, []corev1.Taint{constants.ControlPlaneTaint})
	} else {
		set[nodeconfig.ProgramsLabel] = "managed"
	}
	node.Labels = set
	addTaints(node, listed.Taints)
}

// LabelNodes gives Nodes the pool, labels and taints of their hosts, and takes away those that only
// an earlier record gave. It needs no contact with the hosts.
func (b Builder) LabelNodes(on []*session.Host, earlier *state.Record) *steps.Step {
	settled := func(ctx context.Context, h *session.Host) (has, wants *corev1.Node, err error) {
		has = &corev1.Node{}
		if err := b.Session.API.Get(ctx, client.ObjectKey{Name: b.Desired.Record.Member(h.Address).Node}, has); err != nil {
			return has, has, client.IgnoreNotFound(err)
		}
		wants = has.DeepCopy()
		was, listed := cmp.Or(state.FindHost(earlier.Spec, h.Address), &clusterfile.Host{}), state.FindHost(b.Desired.Record.Spec, h.Address)
		wants.Labels = render.Relabel(wants.Labels, render.NodeLabels(earlier, was), render.NodeLabels(b.Desired.Record, listed))
		wants.Spec.Taints = lists.Filter(wants.Spec.Taints, func(taint corev1.Taint) bool {
			matches := func(other corev1.Taint) bool { return other.MatchTaint(&taint) }
			i := slices.IndexFunc(listed.Taints, matches)
			return i >= 0 && listed.Taints[i].Value == taint.Value || i < 0 && !slices.ContainsFunc(was.Taints, matches)
		})
		addTaints(wants, listed.Taints)
		return has, wants, nil
	}
	return &steps.Step{
		Name: stepid.LabelNode.Named("set labels and taints"), On: on,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			has, wants, err := settled(ctx, h)
			return equality.Semantic.DeepEqual(has, wants), err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
				_, wants, err := settled(ctx, h)
				if err != nil {
					return err
				}
				return b.Session.API.Update(ctx, wants)
			})
		},
	}
}

func addTaints(node *corev1.Node, taints []corev1.Taint) {
	for _, taint := range taints {
		if !slices.ContainsFunc(node.Spec.Taints, func(has corev1.Taint) bool { return has.MatchTaint(&taint) }) {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
}

// AwaitNodes waits until nodes and their system pods are Ready.
func (b Builder) AwaitNodes(on []*session.Host) *steps.Step {
	return steps.Await(stepid.WaitNodeReady.Named("wait for node and system pods to be Ready"), on, "kubelet", func(h *session.Host) string { return "node " + h.Name() }, b.nodeReady)
}

// nodeReady returns nil once a node and the system pods that belong on it are Ready, and its tunnel works.
func (b Builder) nodeReady(ctx context.Context, h *session.Host) error {
	var node corev1.Node
	if err := b.Session.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &node); err != nil {
		return err
	}
	if ready := kube.NodeReady(&node); ready.Status != corev1.ConditionTrue {
		return fmt.Errorf("it is not Ready: %s", ready.Message)
	}
	if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: h.Has.IP.String()}) {
		return fmt.Errorf("its InternalIP is not yet %s", h.Has.IP)
	}

	system := client.InNamespace(metav1.NamespaceSystem)
	var pods corev1.PodList
	if err := b.Session.API.List(ctx, &pods, system, client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		passing := ended || pod.DeletionTimestamp != nil || metav1.HasLabel(pod.ObjectMeta, apps.PullLabel)
		if err := kube.PodReady(&pod); err != nil && !passing {
			return err
		}
	}

	var sets appsv1.DaemonSetList
	if err := b.Session.API.List(ctx, &sets, system, client.HasLabels{apps.RevisionLabel}); apierrors.IsForbidden(err) {
		return nil // A node that joins by itself may see no more.
	} else if err != nil {
		return err
	}
	for _, set := range sets.Items {
		due := labels.SelectorFromSet(set.Spec.Template.Spec.NodeSelector).Matches(labels.Set(node.Labels))
		if due && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, &set) }) {
			return fmt.Errorf("the DaemonSet %s has no pod on it", set.Name)
		}
	}
	if running := lists.Find(pods.Items, func(pod *corev1.Pod) bool { return kube.PodReady(pod) == nil }); running != nil {
		return b.Session.API.Reaches(ctx, running)
	}
	return nil
}
