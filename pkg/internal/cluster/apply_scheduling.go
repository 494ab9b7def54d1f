package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
)

// planScheduling sets the control planes' taint. It comes after planNodes, so that a host has its own new taints before
// it accepts workloads.
func (u *updater) planScheduling(ctx context.Context) (err error) {
	if u.options.keepAddresses { // There is no file, and an upgrade must not change where workloads run.
		return nil
	}
	var targets []*session.Host
	for _, change := range u.hostChanges.Scheduling {
		node := u.desired.Record.HostEntry(change.To.Address).Node
		var workloads []string
		if change.SetsTaint() {
			targets = append(targets, u.hosts[change.To.Address])
			if workloads, err = listWorkloads(ctx, u.session, node); err != nil {
				return err
			}
		}
		u.plan.Summary.AddScheduling(change, node, workloads)
	}
	if step := u.provisionBuilder().SetControlPlaneTaint(targets); len(targets) > 0 {
		u.plan.AddStage(step.Name, func(ctx context.Context) error { return steps.Do(ctx, u.session, step) })
	}
	return nil
}

// listWorkloads returns the names of a node's pods that do not tolerate the control planes' taint.
func listWorkloads(ctx context.Context, s *session.Session, node string) (names []string, err error) {
	var pods corev1.PodList
	err = s.API.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node})
	for _, pod := range pods.Items {
		ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil
		static := metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
		if !ended && !static && !scheduling.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, &constants.ControlPlaneTaint, true) {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return names, err
}
