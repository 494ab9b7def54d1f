package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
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
	set := labels.Merge(node.Labels, listed.Labels)
	maps.Copy(set, labels.Set{
		corev1.LabelHostname:     m.name(),
		corev1.LabelOSStable:     "linux",
		corev1.LabelArchStable:   m.facts.Arch,
		openyurt.EdgeWorkerLabel: strconv.FormatBool(m.edge),
	})
	if listed.Pool != "" {
		set[openyurt.NodePoolLabel] = listed.Pool
		maps.Copy(set, newNodePool(*r.record.pool(listed.Pool)).Spec.Labels)
	}
	if m.ControlPlane {
		set[constants.LabelNodeRoleControlPlane], set[corev1.LabelNodeExcludeBalancers] = "", ""
	} else {
		set[nodeconfig.ProgramsLabel] = "managed"
	}
	node.Labels = set
	for _, taint := range listed.Taints {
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
	return r.api.Reaches(ctx, node.Name)
}
