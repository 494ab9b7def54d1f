package application

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pool"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// observed is the state of one PoolRelease. Only its release may be modified: the rest is shared with the caches.
type observed struct {
	key         releaseKey
	namespace   string
	application *v1alpha1.PoolApplication
	// release has no UID until it is stored.
	release *v1alpha1.PoolRelease

	pool          launch.Pool
	isPoolDeleted bool
	readyNodes    []corev1.Node
	// values are the pool's own. observedValues is the resourceVersion of their Secret, or empty if there are none.
	values         json.RawMessage
	observedValues string
	workloads      *workloads

	input rollout.ReleaseInput
}

// observe returns nil if there is nothing to do, or to record.
func (r *reconciler) observe(ctx context.Context, k releaseKey) (*observed, error) {
	o := &observed{
		key: k, namespace: launch.PoolNamespace(k.application, k.pool),
		application: &v1alpha1.PoolApplication{}, release: &v1alpha1.PoolRelease{ObjectMeta: metav1.ObjectMeta{Name: k.String()}},
	}
	if err := r.client.Get(ctx, client.ObjectKey{Name: k.application}, o.application, client.UnsafeDisableDeepCopy); err != nil || o.application.DeletionTimestamp != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if err := r.client.Get(ctx, client.ObjectKeyFromObject(o.release), o.release); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if !metav1.IsControlledBy(o.release, o.application) { // It is left from a deleted application of the same name.
		o.release.Status = v1alpha1.PoolReleaseStatus{}
	}
	o.input = rollout.ReleaseInput{Now: time.Now(), Pool: k.pool, Spec: &o.application.Spec, Status: o.release.Status}
	if isNeeded, err := r.observePool(ctx, o); err != nil || !isNeeded {
		return nil, err
	}
	for _, observe := range []func(context.Context, *observed) error{r.observeValues, r.observeWorkloads, r.observeRollouts} {
		if err := observe(ctx, o); err != nil {
			return nil, err
		}
	}
	o.input.Result = r.installer.resultOf(k, o.release.Status.Installed)
	return o, nil
}

// observePool reads the NodePool and its nodes, and reports whether the release needs a status.
func (r *reconciler) observePool(ctx context.Context, o *observed) (isNeeded bool, err error) {
	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, client.MatchingFields{pool.NodeIndex: o.key.pool}, client.UnsafeDisableDeepCopy); err != nil {
		return false, err
	}
	o.readyNodes = lists.Filter(nodes.Items, func(node corev1.Node) bool { return pool.IsReady(&node) })
	slices.SortFunc(o.readyNodes, func(a, b corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	in, hasStatus := &o.input, o.release.Status.Phase != ""
	in.Nodes, in.ReadyNodes = len(nodes.Items), len(o.readyNodes)

	var nodePool openyurt.NodePool
	if err := r.client.Get(ctx, client.ObjectKey{Name: o.key.pool}, &nodePool, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(err) {
		// A NodePool that still has nodes was lost, as when its CRD is deleted, and apply creates it again.
		o.isPoolDeleted, in.Settings.Revision, in.Revision = true, v1alpha1.NoRevision, v1alpha1.NoRevision
		return hasStatus && in.Nodes == 0, nil
	} else if err != nil {
		return false, err
	}
	o.pool = poolapps.DescribePool(&nodePool)
	var isInGroup bool
	in.Settings, isInGroup = in.Spec.EffectiveSettingsOf(o.key.pool)
	if in.Revision, err = (poolapps.Application{PoolApplication: o.application}).SelectRevision(daemons.Pool{Name: o.pool.Name, Labels: o.pool.Labels}, in.Settings.Revision); err != nil {
		in.InvalidReason = err.Error()
	}
	return hasStatus || isInGroup || in.Revision != v1alpha1.NoRevision, nil
}

func (r *reconciler) observeValues(ctx context.Context, o *observed) error {
	secret, status := poolapps.ValuesSecret(o.key.pool), &o.release.Status
	err := r.cache.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) && status.ObservedValues != "" && o.input.Revision != v1alpha1.NoRevision {
		o.input.InvalidReason = fmt.Sprintf("the Secret %s with the pool's values was deleted; run yurtadm apply", client.ObjectKeyFromObject(secret))
		o.input.Values, o.observedValues = status.TargetValues, status.ObservedValues
		return nil
	}
	o.values, o.observedValues = secret.Data[o.key.application], poolapps.ObservedValues(secret, o.key.application)
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q", o.pool.Site, o.pool.Labels.String())
	if len(o.values) > 0 {
		// Anyone who may view the status could test guesses of a password against the digest, but cannot read this UID.
		fmt.Fprintf(digest, "%s %s", secret.UID, o.values)
	}
	o.input.Values = fmt.Sprintf("%.8x", digest.Sum(nil))
	return client.IgnoreNotFound(err)
}

func (r *reconciler) observeWorkloads(ctx context.Context, o *observed) (err error) {
	if o.workloads, err = readWorkloads(ctx, r.cache, o.namespace); err != nil {
		return err
	}
	o.input.Health, o.input.NotReadyNodeWithPod, err = o.workloads.health(ctx, r.client, o.release.Status.Installed.Workloads)
	return err
}

func (r *reconciler) observeRollouts(ctx context.Context, o *observed) (err error) {
	if name := o.input.Settings.PoolRollout; name != "" {
		poolRollout := &v1alpha1.PoolRollout{}
		if err := r.client.Get(ctx, client.ObjectKey{Name: name}, poolRollout, client.UnsafeDisableDeepCopy); err == nil {
			o.input.PoolRollout = poolRollout
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	if o.input.Revision != o.release.Status.Installed.Revision {
		o.input.UnfinishedDaemon, err = findUnfinishedDaemon(ctx, r.client, o.key.pool)
	}
	return err
}

// findUnfinishedDaemon returns a daemon whose new revision has not become stable in a pool, or nil. It ignores a subset
// that the pool shares, which an upgrade of the pool never changes, and nodes that wait for a request, which may take months.
func findUnfinishedDaemon(ctx context.Context, api client.Reader, poolName string) (*rollout.PoolComponent, error) {
	var all v1alpha1.UnitedDaemonSetList
	if err := api.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list UnitedDaemonSets: %w", err)
	}
	// Sort, or the daemon that is shown in status would keep changing.
	slices.SortFunc(all.Items, func(a, b v1alpha1.UnitedDaemonSet) int { return strings.Compare(a.Name, b.Name) })
	for i := range all.Items {
		daemon := &all.Items[i]
		subset := lists.Find(daemon.Spec.Subsets, func(s *v1alpha1.Subset) bool { return slices.Contains(s.NamedPools(), poolName) })
		if subset == nil || daemon.DeletionTimestamp != nil {
			continue
		}
		status := daemon.Status.Subset(subset.Name)
		if len(subset.Pools) > 0 {
			var listed v1alpha1.DaemonPoolStatus
			if err := api.Get(ctx, client.ObjectKey{Namespace: daemon.Namespace, Name: daemon.PoolStatusName(poolName)}, &listed); err == nil {
				status = &listed.Status
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
		switch {
		case status == nil || daemon.Status.ObservedGeneration < daemon.Generation:
			return &rollout.PoolComponent{Name: daemon.Name}, nil
		case status.TargetRevision != status.StableRevision && status.Desired > 0 && status.Phase != v1alpha1.PhaseWaitingForRequest:
			return &rollout.PoolComponent{Name: daemon.Name, Status: status}, nil
		}
	}
	return nil, nil
}
