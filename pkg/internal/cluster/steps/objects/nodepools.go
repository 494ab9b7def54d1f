package objects

import (
	"cmp"
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// PlanNodePools reconciles a NodePool for each pool in the spec. A pool that another command deletes meanwhile
// stays deleted. current is the cluster record from before this run.
func (b Builder) PlanNodePools(ctx context.Context, p *steps.Plan, current *state.Record) {
	pools := b.Desired.Record.Spec.Pools
	p.AddSteps(ctx, b.Session, lists.Map(pools, func(pool clusterfile.Pool) *steps.Step { return b.syncPool(pool, current) })...)
	p.AddStage(stepid.StorePools.Named("store pools"), func(ctx context.Context) error {
		return b.Session.EditRecord(ctx, func(stored *state.Record) {
			for _, pool := range pools {
				previous := current.Pool(pool.Name)
				if changesRemoteShell(previous, pool) && (previous == nil || stored.Pool(pool.Name) != nil) {
					stored.EnsurePool(pool.Name).RemoteShell = pool.RemoteShell
				}
				if previous == nil || previous.DownloadRateLimit != pool.DownloadRateLimit && stored.Pool(pool.Name) != nil {
					stored.EnsurePool(pool.Name).DownloadRateLimit = pool.DownloadRateLimit
				}
				if previous != nil && (stored.Pool(pool.Name) == nil || maps.Equal(previous.Labels, pool.Labels) && previous.Site == pool.Site &&
					previous.MetricsInterval == pool.MetricsInterval) {
					continue
				}
				storedPool := stored.EnsurePool(pool.Name)
				storedPool.Labels, storedPool.Site, storedPool.Cloud = pool.Labels, pool.Site, pool.Cloud
				storedPool.MetricsInterval = pool.MetricsInterval
			}
		})
	})
}

func changesRemoteShell(previous *clusterfile.Pool, pool clusterfile.Pool) bool {
	return pool.RemoteShell != nil && (previous == nil || previous.RemoteShell == nil || *previous.RemoteShell != *pool.RemoteShell)
}

// syncPool reconciles one NodePool. It removes only labels that an earlier spec set.
func (b Builder) syncPool(pool clusterfile.Pool, current *state.Record) *steps.Step {
	previous := cmp.Or(current.Pool(pool.Name), &clusterfile.Pool{})
	existing := &openyurt.NodePool{}
	edited := func() *openyurt.NodePool {
		updated := existing.DeepCopy()
		updated.Labels = render.MergeLabels(updated.Labels, previous.Labels, pool.Labels)
		managedKeys := labels.Set{nodeconfig.SiteLabel: "", metrics.IntervalLabel: "", nodeconfig.RateLimitLabel: ""}
		updated.Spec.Labels = render.MergeLabels(updated.Spec.Labels, managedKeys, render.NodePool(pool).Spec.Labels)
		render.SetRemoteShell(updated, pool.RemoteShell)
		return updated
	}
	return &steps.Step{
		Name: stepid.ReconcileNodePool.Named("reconcile NodePool " + pool.Name), Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			existing = &openyurt.NodePool{}
			err := b.Session.API.Get(ctx, client.ObjectKey{Name: pool.Name}, existing)
			if kube.IsNotFoundOrNoMatch(err) {
				return false, nil
			}
			return err == nil && equality.Semantic.DeepEqual(existing, edited()), err
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			if existing.Name != "" {
				return b.Session.API.Patch(ctx, edited(), client.MergeFrom(existing))
			}
			// Do not recreate a pool that another command has removed from the record since this run began.
			if err := cmp.Or(b.Session.ReadRecord(ctx), b.Session.RequireRecord()); err != nil || previous.Name != "" && b.Session.StoredRecord.Pool(pool.Name) == nil {
				return err
			}
			if previous.Name == "" {
				return b.createPool(ctx, render.NodePoolWithShellByDefault(pool))
			}
			return b.createPool(ctx, render.NodePool(pool))
		},
	}
}

// createPool waits for the API to serve NodePools, whose CRD may just have been restored.
func (b Builder) createPool(ctx context.Context, pool *openyurt.NodePool) error {
	return await.Until(ctx, "the API server to serve NodePools", time.Minute, func(ctx context.Context) error {
		err := b.Session.API.Create(ctx, pool)
		if err != nil && !kube.IsNotFoundOrNoMatch(err) {
			return await.Permanent(err)
		}
		return err
	})
}
