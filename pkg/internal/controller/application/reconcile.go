package application

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// staleCacheDelay is how long to wait for the cache to get a PoolRelease that was just written.
const staleCacheDelay = 250 * time.Millisecond

type reconciler struct {
	// client reads from the manager's cache, and apiReader from the API server. cache has the pools' values, and the
	// applications' workloads and pods.
	client    client.Client
	cache     client.Reader
	apiReader client.Reader
	events    events.EventRecorder
	installer *installer
	// preparer renders a revision and pulls its images, before the installer runs Helm.
	preparer *preparer
}

// Reconcile implements reconcile.TypedReconciler.
func (r *reconciler) Reconcile(ctx context.Context, k releaseKey) (reconcile.Result, error) {
	ctx = log.IntoContext(ctx, log.FromContext(ctx).WithValues("application", k.application, "pool", k.pool))
	o, err := r.observe(ctx, k)
	if err != nil {
		return reconcile.Result{}, err
	}
	if o == nil {
		r.installer.forget(k)
		r.preparer.forget(k)
		return reconcile.Result{}, nil
	}
	plan, err := r.plan(ctx, o)
	if err != nil {
		return reconcile.Result{}, err
	}
	if err := r.store(ctx, o, &plan.Status); kube.IsConflictOrAlreadyExists(err) || apierrors.IsNotFound(err) {
		return reconcile.Result{RequeueAfter: staleCacheDelay}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	if err := r.act(ctx, o, &plan); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: plan.RequeueAfter}, nil
}

func (r *reconciler) plan(ctx context.Context, o *observed) (plan rollout.ReleasePlan, err error) {
	if plan = rollout.PlanRelease(o.input); plan.Prepare == "" {
		return plan, nil
	}
	preparation, err := r.preparer.prepare(ctx, o, plan.Prepare, plan.PrePull)
	if err != nil {
		return plan, err
	}
	isPrepared := preparation.Phase == ""
	if isPrepared && !r.installer.canStartNow(o.key) {
		preparation = rollout.Preparation{Phase: v1alpha1.PhaseProgressing, Message: "waiting for Helm to finish in other pools"}
	}
	// The cache may not have the change of the daemons that was made just before that of the application.
	if o.input.Preparation = &preparation; preparation.Phase == "" {
		if o.input.UnfinishedDaemon, err = findUnfinishedDaemon(ctx, r.apiReader, o.pool.Name); err != nil {
			return plan, err
		}
	}
	return rollout.PlanRelease(o.input), nil
}

func (r *reconciler) store(ctx context.Context, o *observed, status *v1alpha1.PoolReleaseStatus) (err error) {
	status.Namespace, status.ObservedValues = o.namespace, o.observedValues
	release := o.release
	if equality.Semantic.DeepEqual(&release.Status, status) {
		return nil
	}
	oldPhase := release.Status.Phase
	release.Status = *status
	release.Labels = map[string]string{v1alpha1.ApplicationLabel: o.key.application, v1alpha1.PoolLabel: o.key.pool}
	release.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: v1alpha1.GroupVersion.String(), Kind: "PoolApplication", Name: o.application.Name, UID: o.application.UID, Controller: new(true),
	}}
	if release.UID == "" {
		err = r.client.Create(ctx, release)
	} else {
		err = r.client.Update(ctx, release)
	}
	if err == nil && status.Phase != oldPhase && (status.Phase.Stalled() || status.Phase == v1alpha1.PhaseRollingBack) {
		log.FromContext(ctx).Info(string(status.Phase), "message", status.Message)
		r.events.Eventf(release, nil, corev1.EventTypeWarning, string(status.Phase), "Release", "%.900s", status.Message)
	}
	return err
}

// act does what a stored plan requires.
func (r *reconciler) act(ctx context.Context, o *observed, plan *rollout.ReleasePlan) error {
	var cleanupErr error
	if plan.Prepare == "" {
		r.preparer.forget(o.key)
		cleanupErr = r.preparer.deletePullPods(ctx, o, nil)
	}
	for _, pod := range o.workloads.misplaced {
		log.FromContext(ctx).Info("Deleting a pod whose node has moved to another pool", "pod", pod.Name)
		cleanupErr = errors.Join(cleanupErr, r.deletePod(ctx, pod))
	}
	switch installed := plan.Status.Installed; {
	case installed.EndedAt == nil:
		return errors.Join(cleanupErr, r.installer.start(ctx, o, installed))
	case o.isPoolDeleted && installed.Revision == v1alpha1.NoRevision && installed.Error == "":
		if err := r.installer.deleteNamespaceWithoutData(ctx, o.key); err != nil {
			return err
		}
		return client.IgnoreNotFound(r.client.Delete(ctx, o.release, client.Preconditions{ResourceVersion: &o.release.ResourceVersion}))
	case plan.Status.Phase == v1alpha1.PhaseProgressing || plan.Status.Phase == v1alpha1.PhaseRollingBack:
		// Verified means that the workloads have stayed healthy for the whole soak.
		if pod := o.workloads.findPodBlockingStatefulSet(); pod != nil && !installed.Verified {
			log.FromContext(ctx).Info("Deleting an outdated pod that is not ready, for which its StatefulSet would wait forever", "pod", pod.Name)
			return errors.Join(cleanupErr, r.deletePod(ctx, pod))
		}
	}
	return cleanupErr
}

func (r *reconciler) deletePod(ctx context.Context, pod *corev1.Pod) error {
	return client.IgnoreNotFound(r.installer.api.Delete(ctx, pod, client.Preconditions{UID: &pod.UID}))
}
