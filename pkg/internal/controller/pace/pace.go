// Package pace lifts the scheduling gates that admission puts on the pods of a PacePolicy's workload.
package pace

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// Only pods and policies are watched: watching workloads would cost memory for every one in the
// cluster. What changes without touching a pod is seen at the next look.
const (
	lookWhileRamping = 5 * time.Second
	lookWhileIdle    = time.Minute
)

// Setup adds the controller to a manager.
func Setup(mgr manager.Manager) error {
	pods, err := newPacedPods(mgr)
	if err != nil {
		return err
	}
	r := &reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), pods: pods, events: mgr.GetEventRecorder("pace")}
	return builder.ControllerManagedBy(mgr).Named("pace").
		Watches(&v1alpha1.PacePolicy{}, handler.EnqueueRequestsFromMapFunc(r.policyAndRivals), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesRawSource(pods).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, lookWhileRamping),
		}).
		Complete(r)
}

type reconciler struct {
	// client reads from the manager's cache, and live from the API server.
	client client.Client
	live   client.Reader
	pods   *pacedPods
	events events.EventRecorder
}

// refusal is why a policy paces nothing.
type refusal struct{ reason, message string }

func (r *refusal) Error() string { return r.message }

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pods, err := r.pods.of(ctx, request.NamespacedName)
	if err != nil {
		return reconcile.Result{}, err
	}
	// The status holds the ramp, so a cached copy that lags the last write will not do.
	policy := &v1alpha1.PacePolicy{}
	if err := r.live.Get(ctx, request.NamespacedName, policy); apierrors.IsNotFound(err) || policy.DeletionTimestamp != nil {
		return reconcile.Result{}, r.pods.letGo(ctx, pods)
	} else if err != nil {
		return reconcile.Result{}, err
	}

	target, err := r.target(ctx, policy)
	if refused, ok := errors.AsType[*refusal](err); ok {
		status := v1alpha1.PacePolicyStatus{Message: refused.message}
		return reconcile.Result{RequeueAfter: lookWhileIdle}, errors.Join(r.pods.letGo(ctx, pods), r.report(ctx, policy, status, refused))
	} else if err != nil {
		return reconcile.Result{}, err
	}

	// Pods that are older than the policy count too. Look for them before anything depends on the count.
	if policy.Status.Ramp == nil && (len(pods) < target.workload.Desired || anyGated(pods)) {
		if err := r.pods.adopt(ctx, policy, target); err != nil {
			return reconcile.Result{}, err
		}
		if pods, err = r.pods.of(ctx, request.NamespacedName); err != nil {
			return reconcile.Result{}, err
		}
	}
	workload, strays := target.observe(pods, func(node string) bool { return r.offline(ctx, node) })
	plan := rollout.Pace(policy, workload, time.Now())
	if err := r.report(ctx, policy, plan.Status, nil); err != nil {
		return reconcile.Result{}, err
	}

	next := lookWhileIdle
	if plan.Status.Ramp != nil {
		next = lookWhileRamping
	}
	if plan.Requeue > 0 {
		next = min(next, plan.Requeue)
	}
	return reconcile.Result{RequeueAfter: next}, errors.Join(r.pods.lift(ctx, pods, plan), r.pods.letGo(ctx, strays))
}

// target reads the policy's workload, or returns a [refusal].
func (r *reconciler) target(ctx context.Context, policy *v1alpha1.PacePolicy) (*target, error) {
	rivals, err := r.rivals(ctx, policy)
	if err != nil {
		return nil, err
	}
	for _, rival := range rivals {
		if order := rival.CreationTimestamp.Compare(policy.CreationTimestamp.Time); order < 0 || (order == 0 && rival.Name < policy.Name) {
			return nil, &refusal{"Conflict", fmt.Sprintf("PacePolicy %s already paces this workload. Delete one of the two.", rival.Name)}
		}
	}
	return readTarget(ctx, r.live, policy)
}

// rivals returns the other policies that name the same workload.
func (r *reconciler) rivals(ctx context.Context, policy *v1alpha1.PacePolicy) ([]v1alpha1.PacePolicy, error) {
	var all v1alpha1.PacePolicyList
	if err := r.client.List(ctx, &all, client.InNamespace(policy.Namespace)); err != nil {
		return nil, err
	}
	var rivals []v1alpha1.PacePolicy
	for _, other := range all.Items {
		if other.Name != policy.Name && other.Spec.TargetRef == policy.Spec.TargetRef && other.DeletionTimestamp == nil {
			rivals = append(rivals, other)
		}
	}
	return rivals, nil
}

func (r *reconciler) policyAndRivals(ctx context.Context, policy client.Object) []reconcile.Request {
	requests := []reconcile.Request{{NamespacedName: client.ObjectKeyFromObject(policy)}}
	rivals, _ := r.rivals(ctx, policy.(*v1alpha1.PacePolicy)) // A rival that is missed looks again by itself.
	for _, rival := range rivals {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&rival)})
	}
	return requests
}

func (r *reconciler) offline(ctx context.Context, name string) bool {
	var node corev1.Node
	if err := r.client.Get(ctx, client.ObjectKey{Name: name}, &node, client.UnsafeDisableDeepCopy); err != nil {
		return apierrors.IsNotFound(err)
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionUnknown
		}
	}
	return false
}

// report stores the status, if it differs, and tells of each turn in an Event.
func (r *reconciler) report(ctx context.Context, policy *v1alpha1.PacePolicy, status v1alpha1.PacePolicyStatus, refused *refusal) error {
	current, reason, kind := v1alpha1.ConditionReady, "Idle", corev1.EventTypeNormal
	switch {
	case refused != nil && refused.reason == reasonNoTarget:
		// A policy is best made before its workload, and a tool that applies both must not give up here.
		reason = refused.reason
	case refused != nil:
		current, reason, kind = v1alpha1.ConditionStalled, refused.reason, corev1.EventTypeWarning
	case status.Ramp != nil:
		current, reason = v1alpha1.ConditionReconciling, fmt.Sprintf("Wave%d", status.Ramp.Wave)
	}
	before := policy.Status.DeepCopy()
	status.ObservedGeneration, status.Conditions = policy.Generation, policy.Status.Conditions
	for _, name := range []string{v1alpha1.ConditionReady, v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled} {
		condition := metav1.Condition{Type: name, Status: metav1.ConditionFalse, Reason: reason, Message: status.Message, ObservedGeneration: policy.Generation}
		if name == current {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	if equality.Semantic.DeepEqual(before, &status) {
		return nil
	}
	policy.Status = status
	if err := r.client.Status().Update(ctx, policy); err != nil {
		return err
	}
	if was := meta.FindStatusCondition(before.Conditions, current); was == nil || was.Reason != reason {
		r.events.Eventf(policy, nil, kind, reason, "Pace", "%s", status.Message)
	}
	return nil
}
