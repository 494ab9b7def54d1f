// Package pace removes the scheduling gates that admission adds to the pods of a PacePolicy's workload.
// It does so in waves, which limits how fast the pods start. One pass through the waves is a ramp.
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

// Only pods and policies are watched, because watching workloads would use memory for every one in the
// cluster. A change that affects no pod is seen at the next resync.
const (
	rampResyncPeriod = 5 * time.Second
	idleResyncPeriod = time.Minute
)

// Setup adds the controller to a manager.
func Setup(mgr manager.Manager) error {
	pods, err := newPacedPods(mgr)
	if err != nil {
		return err
	}
	r := &reconciler{client: mgr.GetClient(), apiReader: mgr.GetAPIReader(), pods: pods, events: mgr.GetEventRecorder("pace")}
	return builder.ControllerManagedBy(mgr).Named("pace").
		Watches(&v1alpha1.PacePolicy{}, handler.EnqueueRequestsFromMapFunc(r.policyAndConflicting), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesRawSource(pods).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, rampResyncPeriod),
		}).
		Complete(r)
}

type reconciler struct {
	// client reads from the manager's cache, and apiReader from the API server.
	client    client.Client
	apiReader client.Reader
	pods      *pacedPods
	events    events.EventRecorder
}

// policyError is the reason why a policy has no effect.
type policyError struct{ reason, message string }

func (r *policyError) Error() string { return r.message }

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pods, err := r.pods.list(ctx, request.NamespacedName)
	if err != nil {
		return reconcile.Result{}, err
	}
	// The status holds the ramp, so a cached copy that is older than the last write cannot be used.
	policy := &v1alpha1.PacePolicy{}
	if err := r.apiReader.Get(ctx, request.NamespacedName, policy); apierrors.IsNotFound(err) || policy.DeletionTimestamp != nil {
		return reconcile.Result{}, r.pods.stopPacing(ctx, pods)
	} else if err != nil {
		return reconcile.Result{}, err
	}

	target, err := r.resolveTarget(ctx, policy)
	if policyErr, ok := errors.AsType[*policyError](err); ok {
		status := v1alpha1.PacePolicyStatus{Message: policyErr.message}
		return reconcile.Result{RequeueAfter: idleResyncPeriod}, errors.Join(r.pods.stopPacing(ctx, pods), r.writeStatus(ctx, policy, status, policyErr))
	} else if err != nil {
		return reconcile.Result{}, err
	}

	// Pods that are older than the policy also count, so label them before the count is used.
	if policy.Status.Ramp == nil && (len(pods) < target.workload.Desired || anyGated(pods)) {
		if err := r.pods.labelExistingPods(ctx, policy, target); err != nil {
			return reconcile.Result{}, err
		}
		if pods, err = r.pods.list(ctx, request.NamespacedName); err != nil {
			return reconcile.Result{}, err
		}
	}
	// unowned pods have the policy's label, but do not belong to the workload.
	workload, unowned := target.workloadWithPods(pods, func(node string) bool { return r.isOffline(ctx, node) })
	plan := rollout.Pace(policy, workload, time.Now())
	if err := r.writeStatus(ctx, policy, plan.Status, nil); err != nil {
		return reconcile.Result{}, err
	}

	next := idleResyncPeriod
	if plan.Status.Ramp != nil {
		next = rampResyncPeriod
	}
	if plan.Requeue > 0 {
		next = min(next, plan.Requeue)
	}
	return reconcile.Result{RequeueAfter: next}, errors.Join(r.pods.ungate(ctx, pods, plan), r.pods.stopPacing(ctx, unowned))
}

// resolveTarget reads the policy's workload, or returns a [policyError].
func (r *reconciler) resolveTarget(ctx context.Context, policy *v1alpha1.PacePolicy) (*target, error) {
	conflicting, err := r.listConflicting(ctx, policy)
	if err != nil {
		return nil, err
	}
	for _, other := range conflicting {
		if order := other.CreationTimestamp.Compare(policy.CreationTimestamp.Time); order < 0 || (order == 0 && other.Name < policy.Name) {
			return nil, &policyError{"Conflict", fmt.Sprintf("PacePolicy %s already paces this workload. Delete one of the two.", other.Name)}
		}
	}
	return readTarget(ctx, r.apiReader, policy)
}

// listConflicting returns the other policies that refer to the same workload.
func (r *reconciler) listConflicting(ctx context.Context, policy *v1alpha1.PacePolicy) ([]v1alpha1.PacePolicy, error) {
	var all v1alpha1.PacePolicyList
	if err := r.client.List(ctx, &all, client.InNamespace(policy.Namespace)); err != nil {
		return nil, err
	}
	var conflicting []v1alpha1.PacePolicy
	for _, other := range all.Items {
		if other.Name != policy.Name && other.Spec.TargetRef == policy.Spec.TargetRef && other.DeletionTimestamp == nil {
			conflicting = append(conflicting, other)
		}
	}
	return conflicting, nil
}

func (r *reconciler) policyAndConflicting(ctx context.Context, policy client.Object) []reconcile.Request {
	requests := []reconcile.Request{{NamespacedName: client.ObjectKeyFromObject(policy)}}
	conflicting, _ := r.listConflicting(ctx, policy.(*v1alpha1.PacePolicy)) // A policy that is missed is reconciled at its next resync.
	for _, other := range conflicting {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&other)})
	}
	return requests
}

func (r *reconciler) isOffline(ctx context.Context, name string) bool {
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

// writeStatus stores the status if it has changed, and records an Event for each transition.
func (r *reconciler) writeStatus(ctx context.Context, policy *v1alpha1.PacePolicy, status v1alpha1.PacePolicyStatus, policyErr *policyError) error {
	current, reason, kind := v1alpha1.ConditionReady, "Idle", corev1.EventTypeNormal
	switch {
	case policyErr != nil && policyErr.reason == reasonNoTarget:
		// A policy should be created before its workload, so a tool that applies both must not see it as stalled.
		reason = policyErr.reason
	case policyErr != nil:
		current, reason, kind = v1alpha1.ConditionStalled, policyErr.reason, corev1.EventTypeWarning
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
	if previous := meta.FindStatusCondition(before.Conditions, current); previous == nil || previous.Reason != reason {
		r.events.Eventf(policy, nil, kind, reason, "Pace", "%s", status.Message)
	}
	return nil
}
