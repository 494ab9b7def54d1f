package remove

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/wipe"
)

const parallelVolumeLists = 32

// VolumesToDelete has the local volumes that a plan has named for deletion, by their host's address. Wipe deletes no others.
type VolumesToDelete map[string][]wipe.Volume

// PlanVolumes names the local volumes of the hosts that are to be reset.
func PlanVolumes(ctx context.Context, summary *plan.Summary, hosts map[string]*session.Host, wipes []plan.Wipe, deleteData bool) (VolumesToDelete, error) {
	found := make([][]wipe.Volume, len(wipes))
	var group errgroup.Group
	group.SetLimit(parallelVolumeLists)
	for i, w := range wipes {
		group.Go(func() (err error) {
			if found[i], err = wipe.VolumesOf(hosts[w.Address].Conn).List(ctx); err != nil {
				return fmt.Errorf("%s: list its local volumes: %w", w.Address, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	toDelete := VolumesToDelete{}
	for i, w := range wipes {
		for _, volume := range found[i] {
			what := "the local volume of claim " + volume.Claim + ", in " + volume.Dir
			switch {
			case volume.Missing:
				summary.Add(w.Address, stepid.KeepVolume.Named("skip "+what+", which is missing or not mounted"))
			case deleteData:
				summary.AddDestructive(w.Address, stepid.DeleteVolumes.Named("delete "+what))
				toDelete[w.Address] = append(toDelete[w.Address], volume)
			case volume.InWipedDir:
				return nil, failure.Refuse(w.Address+": a reset would delete "+what+", because a symlink has put it among the cluster's own data", "move that directory away, or add --delete-volumes")
			default:
				summary.Add(w.Address, stepid.KeepVolume.Named("keep "+what+"; --delete-volumes deletes it"))
			}
		}
	}
	return toDelete, nil
}

// planRemovedVolumes is PlanVolumes for removals. It takes the volumes of a host that is not reset from the API.
func planRemovedVolumes(ctx context.Context, s *session.Session, summary *plan.Summary, removals []plan.Removal, o Options) (VolumesToDelete, error) {
	var wipes []plan.Wipe
	notReset := map[string]string{}
	for _, r := range removals {
		// Wipe identifies the machine to reset. Reinstalled means that the host joins again without its data.
		if r.Wipe != nil {
			wipes = append(wipes, plan.Wipe{Address: r.HostEntry.Address, Machine: *r.Wipe})
		} else if !r.Reinstalled {
			notReset[r.HostEntry.Node] = r.HostEntry.Address
		}
	}
	if len(notReset) > 0 {
		volumes, err := s.ListLocalVolumes(ctx)
		if err != nil {
			return nil, fmt.Errorf("list the local volumes: %w", err)
		}
		for _, v := range lists.Filter(volumes, func(v session.LocalVolume) bool { return notReset[v.Node] != "" }) {
			summary.Add(notReset[v.Node], stepid.KeepVolume.Named("leave the local volume of claim "+v.Claim+", in "+v.Dir+", because the host is not reset"))
		}
	}
	return PlanVolumes(ctx, summary, o.Hosts, wipes, o.DeleteVolumes)
}

// insertStep puts the deletion before the step that removes the host's data. The pods have stopped by then, and the
// host still belongs to the cluster, so an interrupted reset can be repeated.
func (v VolumesToDelete) insertStep(all []*steps.Step, hosts []*session.Host, checkIdentity func(context.Context, *session.Host) error) []*steps.Step {
	if hosts = lists.Filter(hosts, func(h *session.Host) bool { return len(v[h.Address]) > 0 }); len(hosts) == 0 {
		return all
	}
	at := slices.IndexFunc(all, func(step *steps.Step) bool { return step.Name.ID == stepid.RemoveData })
	return slices.Insert(all, at, steps.Always(stepid.DeleteVolumes.Named("delete local volumes"), hosts, func(ctx context.Context, h *session.Host) error {
		if err := checkIdentity(ctx, h); err != nil {
			return err
		}
		return wipe.VolumesOf(h.Conn).Delete(ctx, v[h.Address])
	}))
}
