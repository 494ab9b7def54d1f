package pace

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const reasonNoTarget = "NoTarget"

// target is a policy's workload.
type target struct {
	ref      v1alpha1.WorkloadReference
	selector *metav1.LabelSelector
	// workload does not include the pods. Its StopsFirst is whether an update stops old pods before their replacements
	// are available.
	workload rollout.Workload
}

func readTarget(ctx context.Context, reader client.Reader, policy *v1alpha1.PacePolicy) (*target, error) {
	t := &target{ref: policy.Spec.TargetRef}
	key := client.ObjectKey{Namespace: policy.Namespace, Name: t.ref.Name}
	var template *corev1.PodTemplateSpec
	var err error
	if t.ref.Kind == v1alpha1.WorkloadDaemonSet {
		var set appsv1.DaemonSet
		err = reader.Get(ctx, key, &set)
		t.selector, template, t.workload = set.Spec.Selector, &set.Spec.Template, fromDaemonSet(&set)
	} else {
		var deployment appsv1.Deployment
		err = reader.Get(ctx, key, &deployment)
		t.selector, template, t.workload = deployment.Spec.Selector, &deployment.Spec.Template, fromDeployment(&deployment)
	}
	if apierrors.IsNotFound(err) {
		return nil, &policyError{reasonNoTarget, fmt.Sprintf("%s %s does not exist in this namespace yet.", t.ref.Kind, t.ref.Name)}
	} else if err != nil {
		return nil, err
	}
	if reason := exemptionReason(policy.Namespace, template); reason != "" {
		return nil, &policyError{"Exempt", fmt.Sprintf("The pods of %s %s are never gated, because %s. Delete this policy.", t.ref.Kind, t.ref.Name, reason)}
	}
	data, err := json.Marshal(template)
	t.workload.Template = fmt.Sprintf("%.5x", sha256.Sum256(data))
	return t, err
}

// exemptionReason returns why admission does not gate such pods, or "". The rules themselves are in the addon's
// pace.yaml, as admission must enforce them while this controller is down.
func exemptionReason(namespace string, template *corev1.PodTemplateSpec) string {
	switch pod := template.Spec; {
	case namespace == metav1.NamespaceSystem:
		return "the cluster depends on the pods in kube-system"
	case template.Labels[v1alpha1.DaemonLabel] != "":
		return "their UnitedDaemonSet paces them by its own maxStarting"
	case pod.HostNetwork:
		return "they use hostNetwork, like the pods that set up the pod network"
	case pod.PriorityClassName == "system-node-critical" || pod.PriorityClassName == "system-cluster-critical":
		return "their priority class is " + pod.PriorityClassName
	case pod.NodeName != "":
		return "a pod with a nodeName cannot have a scheduling gate"
	}
	return ""
}

func fromDeployment(d *appsv1.Deployment) rollout.Workload {
	w := rollout.Workload{
		Updating:   d.Status.ObservedGeneration < d.Generation || d.Status.Replicas > d.Status.UpdatedReplicas,
		StopsFirst: true,
		MinReady:   time.Duration(d.Spec.MinReadySeconds) * time.Second,
	}
	if d.Spec.Replicas != nil {
		w.Desired = int(*d.Spec.Replicas)
	}
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		// The Deployment controller rounds maxUnavailable down, and uses 1 if maxSurge is also 0.
		w.StopsFirst = scale(rolling.MaxUnavailable, w.Desired, false) > 0 || scale(rolling.MaxSurge, max(w.Desired, 1), true) == 0
	}
	return w
}

func fromDaemonSet(d *appsv1.DaemonSet) rollout.Workload {
	w := rollout.Workload{
		Desired:  int(d.Status.DesiredNumberScheduled),
		Updating: d.Status.ObservedGeneration < d.Generation,
		MinReady: time.Duration(d.Spec.MinReadySeconds) * time.Second,
	}
	if strategy := d.Spec.UpdateStrategy; strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType && strategy.RollingUpdate != nil {
		w.Updating = w.Updating || d.Status.CurrentNumberScheduled > d.Status.UpdatedNumberScheduled
		w.StopsFirst = scale(strategy.RollingUpdate.MaxSurge, 100, true) == 0
	}
	return w
}

func scale(value *intstr.IntOrString, total int, roundUp bool) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, total, roundUp) // The API server has validated it.
	return n
}

// owns reports whether a pod belongs to the workload. A ReplicaSet's name is its Deployment's name and
// the pods' pod-template-hash.
func (t *target) owns(pod metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case owner == nil || owner.APIVersion != appsv1.SchemeGroupVersion.String():
		return false
	case t.ref.Kind == v1alpha1.WorkloadDaemonSet:
		return owner.Kind == "DaemonSet" && owner.Name == t.ref.Name
	}
	return owner.Kind == "ReplicaSet" && owner.Name == t.ref.Name+"-"+pod.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey]
}

// workloadWithPods adds the pods to the workload. unowned are the pods that have the policy's label but do not
// belong to the workload, such as one that was removed from its ReplicaSet.
func (t *target) workloadWithPods(pods []*pod, isOffline func(node string) bool) (workload rollout.Workload, unowned []*pod) {
	workload = t.workload
	for _, p := range pods {
		if !t.owns(p) {
			unowned = append(unowned, p)
		} else if !p.terminating {
			paced := p.paced
			paced.Offline = paced.ReadySince.IsZero() && p.node != "" && isOffline(p.node)
			workload.Pods = append(workload.Pods, paced)
		}
	}
	return workload, unowned
}
