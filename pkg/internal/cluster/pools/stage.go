package pools

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// downloadingUpdates returns the updates that give a pool's nodes a new version of a daemon.
func downloadingUpdates(updates []*poolUpdate) []*poolUpdate {
	return lists.Filter(updates, func(u *poolUpdate) bool { return u.isDaemon() && u.replacesPods && !render.RunsNowhere(u.newTemplate) })
}

// hasApplicationUpdate reports whether an update changes a per-pool application, whose images only the daemon
// controller knows.
func hasApplicationUpdate(updates []*poolUpdate) bool {
	return slices.ContainsFunc(updates, func(u *poolUpdate) bool { return u.isApplication() && u.replacesPods })
}

// stage makes the pools' nodes download what the updates need. It changes no daemon, and no pool in the cluster record.
func stage(ctx context.Context, s *session.Session, updates []*poolUpdate, noWait bool) error {
	if hasApplicationUpdate(updates) {
		s.Out.Warn("--stage-only does not download the images of per-pool applications; the upgrade does")
	}
	if updates = downloadingUpdates(updates); len(updates) == 0 {
		s.Out.Print("No daemon has a new version to download.")
		return nil
	}
	shared, err := s.ReadSharedConfig(ctx)
	if err != nil {
		return err
	}
	pauseImage := shared.Sandbox
	staged, err := startStaging(ctx, s.API, updates, pauseImage)
	if err != nil {
		return err
	}
	s.Unlock() // The downloads can take days, and the new DaemonSets keep the image in the image store.
	if noWait {
		s.Out.Print("The downloads have started. To watch them, run this command again without --no-wait.")
		return nil
	}
	return followStaging(ctx, s, staged)
}

// startStaging returns the staging sets (DaemonSets that only download one version of a daemon), each with only the
// pools of these updates. A pool leaves the sets of the same daemon's other versions.
func startStaging(ctx context.Context, api client.Client, updates []*poolUpdate, pauseImage string) (staged []stagingSet, err error) {
	// The updates of one pool class share a classChange, and so need the same set.
	for _, same := range lists.Partition(updates, func(u *poolUpdate) *classChange { return u.classChange }) {
		set, err := newStagingSet(same[0], pauseImage)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(staged, func(other stagingSet) bool { return other.Name == set.Name }); i >= 0 {
			set = staged[i]
		} else {
			staged = append(staged, set)
		}
		set.setPools(slices.Concat(set.pools(), poolNames(poolsOf(same))))
	}
	for _, set := range staged {
		if err := editStagedPools(ctx, api, set, func(pools sets.Set[string]) { pools.Insert(set.pools()...) }); err != nil {
			return nil, err
		}
	}
	return staged, stopStaging(ctx, api, func(existing stagingSet) (leaving []string) {
		for _, set := range staged {
			if set.daemonKey() == existing.daemonKey() && set.Name != existing.Name {
				leaving = append(leaving, set.pools()...)
			}
		}
		return leaving
	})
}

// stopStagingOf removes the pools from the sets of the daemons that now roll out there. The nodes keep what they have
// downloaded. A failure only leaves idle pods, so it does not stop the rollout.
func stopStagingOf(ctx context.Context, s *session.Session, updates []*poolUpdate) {
	byDaemon := lists.GroupBy(lists.Filter(updates, func(u *poolUpdate) bool { return u.isDaemon() && u.replacesPods }), (*poolUpdate).key)
	if len(byDaemon) == 0 {
		return
	}
	err := stopStaging(ctx, s.API, func(set stagingSet) []string { return poolNames(poolsOf(byDaemon[set.daemonKey()])) })
	if err != nil && !apierrors.IsForbidden(err) {
		s.Out.Warn(fmt.Sprintf("cannot remove the pods of upgrade --stage-only: %v\nto list their DaemonSets, run kubectl get daemonsets -A -l %s", err, nodeconfig.StagingLabel))
	}
}

// stopStaging removes from each set in the cluster the pools that leaving returns for it.
func stopStaging(ctx context.Context, api client.Client, leaving func(stagingSet) []string) error {
	var list appsv1.DaemonSetList
	if err := api.List(ctx, &list, client.HasLabels{nodeconfig.StagingLabel}); err != nil {
		return err
	}
	for i := range list.Items {
		set := stagingSet{&list.Items[i]}
		if names := leaving(set); sets.New(set.pools()...).HasAny(names...) {
			if err := editStagedPools(ctx, api, set, func(pools sets.Set[string]) { pools.Delete(names...) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// editStagedPools creates a set when it gets its first pool, and deletes it with its last.
func editStagedPools(ctx context.Context, api client.Client, set stagingSet, edit func(sets.Set[string])) error {
	err := retry.OnError(retry.DefaultBackoff, kube.IsConflictOrAlreadyExists, func() error {
		current := stagingSet{&appsv1.DaemonSet{}}
		err := api.Get(ctx, client.ObjectKeyFromObject(set), current.DaemonSet)
		exists := err == nil
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		before, after := sets.New(current.pools()...), sets.New(current.pools()...)
		if edit(after); after.Equal(before) {
			return nil
		}
		if !exists {
			current.DaemonSet = set.DeepCopy()
		}
		switch current.setPools(sets.List(after)); {
		case !exists:
			return api.Create(ctx, current.DaemonSet)
		case after.Len() == 0:
			return client.IgnoreNotFound(api.Delete(ctx, current.DaemonSet, client.Preconditions{ResourceVersion: &current.ResourceVersion}))
		default:
			return api.Update(ctx, current.DaemonSet)
		}
	})
	if err != nil {
		return fmt.Errorf("DaemonSet %s: %w", client.ObjectKeyFromObject(set), err)
	}
	return nil
}
