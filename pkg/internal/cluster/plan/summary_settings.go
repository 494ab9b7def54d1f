package plan

import (
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// AddSettings adds the settings that differ between two records. Call it after Skipped is complete.
func (s *Summary) AddSettings(from, to *state.Record) {
	for _, d := range from.Diff(to) {
		address, ownedByHost := d.Owner.Host()
		switch {
		case d.OwnerChanged, d.Item == state.PoolOfHost(address):
			// Another stage lists a host or pool that is added or removed, a new image, and a host's new pool.
		case !ownedByHost:
			s.Add("", stepid.ChangeSetting.Named(d.String()))
		case !state.FindHost(to.Spec, address).ControlPlane || !slices.Contains(s.Skipped, address):
			s.Add(address, stepid.ChangeSetting.Named(d.String()))
		}
	}
}
