package pools

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const uninstallTimeout = 3 * time.Minute

// removeFromApplications removes a deleted pool's settings and values, waits until the controller has uninstalled its
// applications, and names the volumes that it has kept.
func removeFromApplications(ctx context.Context, s *session.Session, pool daemons.Pool) error {
	all, err := listApplications(ctx, s, Scope{}, pool)
	if err != nil {
		return err
	}
	for _, application := range all {
		if err := application.Edit(ctx, s.API, func(application poolapps.Application) {
			application.EditPools([]daemons.Pool{pool}, func(_ daemons.Pool, settings *apps.ReleaseSettings) { *settings = apps.ReleaseSettings{} })
		}); err != nil {
			return err
		}
	}
	if s.StoredRecord != nil {
		if err := client.IgnoreNotFound(s.API.Delete(ctx, poolapps.ValuesSecret(pool.Name))); err != nil {
			return err
		}
	}
	return errors.Join(lists.Map(all, func(application poolapps.Application) error { return awaitUninstall(ctx, s, application, pool) })...)
}

func awaitUninstall(ctx context.Context, s *session.Session, application poolapps.Application, pool daemons.Pool) error {
	if err := await.Until(ctx, "the daemon controller to uninstall "+application.Name, uninstallTimeout, func(ctx context.Context) error {
		if err := application.ReadReleases(ctx, s.API, pool); err != nil || application.Releases[pool.Name] == nil {
			return err
		}
		return errors.New(application.Releases[pool.Name].Message)
	}); err != nil {
		return fmt.Errorf("pool %s was deleted, and the controller keeps trying to uninstall its applications: %w", pool.Name, err)
	}
	var claims corev1.PersistentVolumeClaimList
	namespace := launch.PoolNamespace(application.Name, pool.Name)
	if err := s.API.List(ctx, &claims, client.InNamespace(namespace)); err != nil || len(claims.Items) == 0 {
		return err
	}
	s.Out.Print(fmt.Sprintf("The namespace %s is kept for the volumes of %s: %s. To delete them: kubectl delete namespace %[1]s",
		namespace, application.Name, ui.JoinTruncated(lists.Map(claims.Items, func(claim corev1.PersistentVolumeClaim) string { return claim.Name }))))
	return nil
}
