package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// registerNodes makes each Node before its kubelet does, so that it is never seen outside its pool
// and can have labels that a kubelet may not set. A control plane's kubelet is there first; its Node
// gets them afterwards. Once a Node has had them, they are the user's to change.
func (r *run) registerNodes(on []*machine) *step {
	return &step{
		Name: "register", On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			var node corev1.Node
			err := r.api.Get(ctx, client.ObjectKey{Name: m.name()}, &node)
			return metav1.HasLabel(node.ObjectMeta, openyurt.EdgeWorkerLabel), client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, m *machine) error {
			raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
			return retry.OnError(retry.DefaultBackoff, raced, func() error {
				node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.name()}}
				err := r.api.Get(ctx, client.ObjectKeyFromObject(node), node)
				if client.IgnoreNotFound(err) != nil {
					return err
				}
				r.describeNode(m, node)
				if err != nil {
					return r.api.Create(ctx, node)
				}
				return r.api.Update(ctx, node)
			})
		},
	}
}

func (r *run) describeNode(m *machine, node *corev1.Node) {
	listed := findHost(r.record.spec, m.Address)
	set := labels.Merge(node.Labels, r.record.labelsOf(listed))
	maps.Copy(set, labels.Set{
		corev1.LabelHostname:     m.name(),
		corev1.LabelOSStable:     "linux",
		corev1.LabelArchStable:   m.facts.Arch,
		openyurt.EdgeWorkerLabel: strconv.FormatBool(m.edge),
	})
	if m.ControlPlane {
		set[constants.LabelNodeRoleControlPlane], set[corev1.LabelNodeExcludeBalancers] = "", ""
		addTaints(node, []corev1.Taint{constants.ControlPlaneTaint})
	} else {
		set[nodeconfig.ProgramsLabel] = "managed"
	}
	node.Labels = set
	addTaints(node, listed.Taints)
}

// settleNodes gives Nodes the pool, labels and taints of their hosts, and takes away those that only
// an earlier record gave. It needs no contact with the hosts.
func (r *run) settleNodes(on []*machine, earlier *record) *step {
	settled := func(ctx context.Context, m *machine) (has, wants *corev1.Node, err error) {
		has = &corev1.Node{}
		if err := r.api.Get(ctx, client.ObjectKey{Name: r.record.member(m.Address).Node}, has); err != nil {
			return has, has, client.IgnoreNotFound(err)
		}
		wants = has.DeepCopy()
		was, listed := cmp.Or(findHost(earlier.spec, m.Address), &clusterfile.Host{}), findHost(r.record.spec, m.Address)
		wants.Labels = relabel(wants.Labels, earlier.labelsOf(was), r.record.labelsOf(listed))
		wants.Spec.Taints = filter(wants.Spec.Taints, func(taint corev1.Taint) bool {
			matches := func(other corev1.Taint) bool { return other.MatchTaint(&taint) }
			i := slices.IndexFunc(listed.Taints, matches)
			return i >= 0 && listed.Taints[i].Value == taint.Value || i < 0 && !slices.ContainsFunc(was.Taints, matches)
		})
		addTaints(wants, listed.Taints)
		return has, wants, nil
	}
	return &step{
		Name: "set labels and taints", On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			has, wants, err := settled(ctx, m)
			return equality.Semantic.DeepEqual(has, wants), err
		},
		Do: func(ctx context.Context, m *machine) error {
			return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
				_, wants, err := settled(ctx, m)
				if err != nil {
					return err
				}
				return r.api.Update(ctx, wants)
			})
		},
	}
}

// labelsOf returns the labels that a host has by the spec: its own, and those of its pool and site.
func (r *record) labelsOf(listed *clusterfile.Host) labels.Set {
	set := labels.Merge(listed.Labels, nil)
	if pool := r.pool(listed.Pool); pool != nil {
		set[openyurt.NodePoolLabel] = pool.Name
		maps.Copy(set, newNodePool(*pool).Spec.Labels)
	}
	return set
}

func addTaints(node *corev1.Node, taints []corev1.Taint) {
	for _, taint := range taints {
		if !slices.ContainsFunc(node.Spec.Taints, func(has corev1.Taint) bool { return has.MatchTaint(&taint) }) {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
}

func (r *run) awaitNodes(on []*machine) *step {
	return awaitStep("start the node and its daemons", on, "kubelet", func(m *machine) string { return "node " + m.name() }, r.nodeReady)
}

// nodeReady returns nil once a node and the system pods that belong on it are Ready, and its tunnel works.
func (r *run) nodeReady(ctx context.Context, m *machine) error {
	var node corev1.Node
	if err := r.api.Get(ctx, client.ObjectKey{Name: m.name()}, &node); err != nil {
		return err
	}
	if ready := kube.NodeReady(&node); ready.Status != corev1.ConditionTrue {
		return fmt.Errorf("it is not Ready: %s", ready.Message)
	}

	system := client.InNamespace(metav1.NamespaceSystem)
	var pods corev1.PodList
	if err := r.api.List(ctx, &pods, system, client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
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
	if err := r.api.List(ctx, &sets, system, client.HasLabels{apps.RevisionLabel}); apierrors.IsForbidden(err) {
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
	if running := find(pods.Items, func(pod *corev1.Pod) bool { return kube.PodReady(pod) == nil }); running != nil {
		return r.api.Reaches(ctx, running)
	}
	return nil
}
