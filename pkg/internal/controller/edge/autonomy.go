package edge

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// autonomyAnnotation on a node limits how long its pods stay after it becomes NotReady or unreachable. The key is
	// OpenYurt's, where autonomy means that a node keeps its pods while it is offline.
	autonomyAnnotation = "node.openyurt.io/autonomy-duration"
	// tolerationUnsetAtAnnotation on a pod records when its tolerationSeconds were removed. That distinguishes the pod
	// from one that never had any. "kept-since" means: kept on its node since this time.
	tolerationUnsetAtAnnotation = "yurtadm.io/kept-since"
	// ownTolerationAnnotation on a pod records whether it tolerated an unreachable node without a time limit even before
	// the tolerationSeconds of its other tolerations were removed.
	ownTolerationAnnotation = "yurtadm.io/tolerates-unreachable"

	// Kubernetes cancels a running eviction timer when tolerationSeconds is removed, but does not update the timer
	// when the value changes. So the field stays unset for this long, to let Kubernetes observe that.
	evictionCancelDelay = 5 * time.Second
	// recheckPeriod is how often to look for pods that were bound to a node after it became NotReady. They must be
	// found before the default toleration of five minutes expires.
	recheckPeriod = 4 * time.Minute
)

func isNotReadyTaint(key string, effect corev1.TaintEffect) bool {
	return effect == corev1.TaintEffectNoExecute && (key == corev1.TaintNodeUnreachable || key == corev1.TaintNodeNotReady)
}

func isNotReadyEdgeNode(node *corev1.Node) bool {
	return isEdge(node) && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return isNotReadyTaint(t.Key, t.Effect) })
}

// preventEviction keeps the pods of an offline edge node bound to it, which OpenYurt calls node autonomy.
func (a api) preventEviction(ctx context.Context, node *corev1.Node) (reconcile.Result, error) {
	limit, err := autonomySeconds(node)
	if err != nil {
		log.FromContext(ctx).Error(err, "The node's annotation is not a valid duration such as 2h, so its pods are never evicted", "annotation", autonomyAnnotation)
	}
	pods, err := a.listPods(ctx, node.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	next := recheckPeriod
	var errs []error
	for i := range pods {
		pod := pods[i].DeepCopy()
		changed, settled := updateTolerations(pod, limit, time.Now())
		if !settled {
			next = evictionCancelDelay
		}
		if changed {
			errs = append(errs, client.IgnoreNotFound(a.Patch(ctx, pod, client.MergeFromWithOptions(&pods[i], client.MergeFromWithOptimisticLock{}))))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: next}, nil
}

// autonomySeconds returns how long pods may stay on the node while it is offline, or 0 for no limit.
func autonomySeconds(node *corev1.Node) (int64, error) {
	text := node.Annotations[autonomyAnnotation]
	if text == "" {
		return 0, nil
	}
	duration, err := time.ParseDuration(text)
	return int64(math.Ceil(max(0, duration).Seconds())), err
}

// ToleratesUnreachable reports whether the pod's author, and not this controller, lets it stay on an unreachable node
// without a time limit, or be scheduled to one.
func ToleratesUnreachable(pod *corev1.Pod) bool {
	if recorded, isRecorded := pod.Annotations[ownTolerationAnnotation]; isRecorded {
		return recorded == "true"
	}
	// An earlier controller has edited a pod without recording that. Kubernetes adds its own toleration for an
	// unreachable node after the one for a node that is not ready.
	wasEdited, tolerations := metav1.HasAnnotation(pod.ObjectMeta, tolerationUnsetAtAnnotation), pod.Spec.Tolerations
	for i, t := range tolerations {
		isDefault := wasEdited && i > 0 && tolerations[i-1].Key == corev1.TaintNodeNotReady && isNotReadyTaint(t.Key, t.Effect)
		if (t.Key == "" || t.Key == corev1.TaintNodeUnreachable) && t.Effect != corev1.TaintEffectPreferNoSchedule && t.TolerationSeconds == nil && !isDefault {
			return true
		}
	}
	return false
}

// updateTolerations moves a pod's not-ready and unreachable tolerations one step towards a limit in seconds,
// or towards no limit if that is 0. settled is false if another step must follow.
func updateTolerations(pod *corev1.Pod, limit int64, now time.Time) (changed, settled bool) {
	isOwnChoice := ToleratesUnreachable(pod)
	var unlimited []*corev1.Toleration
	for i := range pod.Spec.Tolerations {
		switch t := &pod.Spec.Tolerations[i]; {
		case !isNotReadyTaint(t.Key, t.Effect):
		case t.TolerationSeconds == nil:
			unlimited = append(unlimited, t)
		case limit == 0 || *t.TolerationSeconds != limit:
			t.TolerationSeconds, changed = nil, true
		}
	}
	if changed {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, ownTolerationAnnotation, strconv.FormatBool(isOwnChoice))
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, tolerationUnsetAtAnnotation, now.UTC().Format(time.RFC3339Nano))
		return true, limit == 0
	}
	since, err := time.Parse(time.RFC3339Nano, pod.Annotations[tolerationUnsetAtAnnotation])
	if limit == 0 || len(unlimited) == 0 || err != nil {
		return false, true
	}
	if now.Sub(since) < evictionCancelDelay {
		return false, false
	}
	for _, t := range unlimited {
		t.TolerationSeconds = &limit
	}
	return true, true
}
