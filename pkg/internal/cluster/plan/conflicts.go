package plan

import (
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// keepLaterEdits keeps the values that a command, such as join or upgrade, changed after the file was exported.
func (p *planner) keepLaterEdits(desired *state.Record, request Request) {
	inFile := desired.SpecItemValues()
	p.result.Overridden = lists.Filter(desired.KeepLaterEdits(p.result.Current, request.RawClusterfile.Generation), func(kept state.SpecItem) bool {
		if pool, ok := kept.PoolOfDownloadRateLimit(); ok {
			return state.FindPool(request.RawClusterfile, pool) != nil
		}
		return !kept.IsPool() && !kept.IsRemoteShell() || inFile[kept] != "" // A Clusterfile may omit a pool whose nodes all joined by token.
	})
}

// resolvePoolConflicts handles the versions that commands have set, and for which a Clusterfile has no value: version
// overrides, and the image of a pool that it does not list.
func (p *planner) resolvePoolConflicts(request Request) {
	const ever = 0 // Every edit comes after this generation.
	current, desired := p.result.Current, p.result.Desired
	for i := range desired.Spec.Pools {
		pool := &desired.Spec.Pools[i]
		pins, isListed := desired.PinnedVersions(pool.Name), state.FindPool(request.RawClusterfile, pool.Name) != nil
		pinnedByCommand := !isListed && pins.Image != nil && current.EditedAfter(state.PoolImageItem(pool.Name), ever)
		switch {
		case !pinnedByCommand && len(pins.Daemons) == 0:
		case request.ForceConflicts:
			if pins.Daemons = nil; pinnedByCommand {
				pins.Image, pool.Image = nil, ""
			}
			desired.SetPinnedVersions(pins)
		case !slices.Contains(p.result.Overridden, state.PoolImageItem(pool.Name)):
			p.result.OwnVersions = append(p.result.OwnVersions, pool.Name)
		}
	}
}

// AddConflicts adds what commands have changed, and the plan leaves as it is.
func (s *Summary) AddConflicts(changes *HostChanges) {
	for _, item := range changes.Overridden {
		s.Overridden = append(s.Overridden, item)
		s.Notes = append(s.Notes, fmt.Sprintf("%s is left unchanged: a command changed it after this file was written. "+
			"Run yurtadm config export to get the current Clusterfile, or add --force-conflicts to apply this one.", item))
	}
	if pools := changes.OwnVersions; len(pools) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("the versions that upgrade or rollout undo has set are kept in %s (%s). "+
			"Add --force-conflicts to return to those of this file.", ui.Count(len(pools), "pool"), ui.JoinTruncated(pools)))
	}
}
