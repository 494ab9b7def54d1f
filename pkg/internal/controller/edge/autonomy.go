package edge

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// autonomyAnnotation on a node bounds how long its pods outlast its silence. The key is OpenYurt's.
	autonomyAnnotation = "node.openyurt.io/autonomy-duration"
	// keptAnnotation on a pod says when its tolerations lost their limit, and so tells it from a pod
	// that never had one.
	keptAnnotation = "yurtadm.io/kept-since"

	// Kubernetes cancels a running eviction timer when the limit goes, but never moves it to another
	// limit. So a pod is without one for this long, in which Kubernetes sees it so.
	cancelTime = 5 * time.Second
	// recheck finds pods that were bound to a silent node later, within the default limit of five minutes.
	recheck = 4 * time.Minute
)

func meansSilence(key string, effect corev1.TaintEffect) bool {
	return effect == corev1.TaintEffectNoExecute && (key == corev1.TaintNodeUnreachable || key == corev1.TaintNodeNotReady)
}

func silent(node *corev1.Node) bool {
	return atEdge(node) && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return meansSilence(t.Key, t.Effect) })
}

func (a api) keepPods(ctx context.Context, node *corev1.Node) (reconcile.Result, error) {
	limit, err := autonomySeconds(node)
	if err != nil {
		log.FromContext(ctx).Error(err, "Keeping the node's pods for good, as its annotation is no duration such as 2h", "annotation", autonomyAnnotation)
	}
	pods, err := a.podsOn(ctx, node.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	next := recheck
	var errs []error
	for i := range pods {
		pod := pods[i].DeepCopy()
		changed, settled := keep(pod, limit, time.Now())
		if !settled {
			next = cancelTime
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

// autonomySeconds is 0 for no limit.
func autonomySeconds(node *corev1.Node) (int64, error) {
	text := node.Annotations[autonomyAnnotation]
	if text == "" {
		return 0, nil
	}
	duration, err := time.ParseDuration(text)
	return int64(math.Ceil(max(0, duration).Seconds())), err
}

// keep takes a pod's tolerations of silence one step towards a limit in seconds, or towards none.
func keep(pod *corev1.Pod, limit int64, now time.Time) (changed, settled bool) {
	var unlimited []*corev1.Toleration
	for i := range pod.Spec.Tolerations {
		switch t := &pod.Spec.Tolerations[i]; {
		case !meansSilence(t.Key, t.Effect):
		case t.TolerationSeconds == nil:
			unlimited = append(unlimited, t)
		case limit == 0 || *t.TolerationSeconds != limit:
			t.TolerationSeconds, changed = nil, true
		}
	}
	if changed {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, keptAnnotation, now.UTC().Format(time.RFC3339Nano))
		return true, limit == 0
	}
	since, err := time.Parse(time.RFC3339Nano, pod.Annotations[keptAnnotation])
	if limit == 0 || len(unlimited) == 0 || err != nil {
		return false, true
	}
	if now.Sub(since) < cancelTime {
		return false, false
	}
	for _, t := range unlimited {
		t.TolerationSeconds = &limit
	}
	return true, true
}
