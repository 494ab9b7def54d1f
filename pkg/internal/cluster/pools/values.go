package pools

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// SetValues changes a pool's values for its applications, and waits until those have them, unless noWait is set.
func SetValues(ctx context.Context, s *session.Session, name string, changes []clusterfile.ValueChange, noWait bool) error {
	if err := s.RequireRecord(); err != nil {
		return err
	}
	pool, err := s.FindPool(ctx, name)
	if err != nil {
		return err
	}
	all, err := poolapps.List(ctx, s.API, pool)
	if err != nil {
		return err
	}
	changedIn := func(r *state.Record) (values clusterfile.PoolValues, err error) {
		values = cmp.Or(r.Pool(name), &clusterfile.Pool{}).Values
		for _, change := range changes {
			if values, err = values.With(change); err != nil {
				return nil, err
			}
		}
		return values, nil
	}
	values, err := changedIn(s.StoredRecord)
	if err != nil {
		return err
	}
	for _, change := range changes {
		// Values that are left from an earlier application can be removed.
		if _, err := poolapps.FindByName(all, change.Application); err != nil && !change.IsRemoval {
			return err
		}
	}
	affected := lists.Filter(all, func(application poolapps.Application) bool {
		return application.RevisionOf(pool) != apps.NoRevision && slices.ContainsFunc(changes, func(c clusterfile.ValueChange) bool { return c.Application == application.Name })
	})
	for _, application := range lists.Filter(affected, func(application poolapps.Application) bool { return isRenderable(application, pool) }) {
		if err := checkValues(ctx, s, application, pool, values); err != nil {
			return fmt.Errorf("%s cannot be rendered with these values. Nothing was changed.\n%w", application.Name, err)
		}
	}

	if history.NotePools(ctx, name); noWait && len(affected) > 0 {
		history.NoteNotAwaited(ctx)
	}
	var editErr error
	if err := s.EditRecord(ctx, func(r *state.Record) {
		if values, editErr = changedIn(r); editErr == nil {
			r.EnsurePool(name).Values = values
		}
	}); err != nil || editErr != nil {
		return cmp.Or(err, editErr)
	}
	if err := poolapps.StoreValues(ctx, s.API, name, values); err != nil {
		return fmt.Errorf("%w\nthey are saved in the cluster's spec; run the same command again", err)
	}
	s.Out.Print(fmt.Sprintf("The values of pool %s are saved.", name))
	if noWait || len(affected) == 0 {
		return nil
	}
	const allowRevisionChange = true
	offline, err := followApplications(ctx, s, followedPool{Pool: pool, applications: affected}, allowRevisionChange)
	for _, application := range offline {
		s.Out.Warn("they are not in use yet by " + application)
	}
	return err
}

// isRenderable is false while the pool's values are incomplete, so that they can be set one at a time.
func isRenderable(application poolapps.Application, pool daemons.Pool) bool {
	release := application.Releases[pool.Name]
	return application.IsInstalled(pool.Name) && release.Phase != apps.PhaseInvalid && release.Installed.Revision == release.TargetRevision
}

func checkValues(ctx context.Context, s *session.Session, application poolapps.Application, pool daemons.Pool, values clusterfile.PoolValues) error {
	var nodePool openyurt.NodePool
	if err := s.API.Get(ctx, client.ObjectKey{Name: pool.Name}, &nodePool); err != nil {
		return err
	}
	chart, err := poolapps.ReadChart(ctx, s.API, application.Name, application.Releases[pool.Name].TargetRevision)
	if err != nil {
		return err
	}
	server, err := discovery.NewDiscoveryClientForConfig(s.API.RESTConfig())
	if err != nil {
		return err
	}
	version, err := server.ServerVersion()
	if err == nil {
		_, err = chart.Render(poolapps.DescribePool(&nodePool), values[application.Name], version.GitVersion)
	}
	return err
}
