package pools

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// SetRateLimit sets or removes the limit of a pool's downloads. It reaches the nodes as a label, with no rollout.
func SetRateLimit(ctx context.Context, s *session.Session, name string, limit nodeconfig.RateLimit) error {
	if s.IsRecordReadForbidden() { // The next apply would remove a limit that is not in the record.
		return s.RequireRecord()
	}
	if _, err := s.FindPool(ctx, name); err != nil {
		return err
	}
	history.NotePools(ctx, name)
	pool := &openyurt.NodePool{}
	if err := s.API.Get(ctx, client.ObjectKey{Name: name}, pool); err != nil {
		return err
	}
	before := client.MergeFrom(pool.DeepCopy())
	outcome := "has no download rate limit"
	if delete(pool.Spec.Labels, nodeconfig.RateLimitLabel); limit != "" {
		pool.Spec.Labels = labels.Merge(pool.Spec.Labels, labels.Set{nodeconfig.RateLimitLabel: string(limit)})
		outcome = fmt.Sprintf("downloads at most %sbit/s", limit)
	}
	if err := s.API.Patch(ctx, pool, before); err != nil {
		return err
	}
	if err := s.EditRecord(ctx, func(r *state.Record) {
		if r.Pool(name) == nil { // It was created with kubectl, and apply must not remove its site.
			added := r.EnsurePool(name)
			added.Labels, added.Site, added.Cloud = pool.Labels, pool.Spec.Labels[nodeconfig.SiteLabel], pool.Spec.Type == openyurt.Cloud
		}
		r.Pool(name).DownloadRateLimit = limit
	}); err != nil {
		return err
	}
	s.Out.Print(fmt.Sprintf("Pool %s %s.", name, outcome))
	return nil
}
