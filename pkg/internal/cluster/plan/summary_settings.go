package plan

import (
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// SettingChange is a setting that the Clusterfile changes.
type SettingChange struct {
	Setting state.SpecItem `json:"setting"`
	// Host or Pool is the one that the setting belongs to, if any.
	Host string `json:"host,omitempty"`
	Pool string `json:"pool,omitempty"`
	// Operation is add, change or remove.
	Operation state.Operation `json:"operation"`
	// From and To are absent where there is no value, and if Secret is true.
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Secret bool   `json:"secret,omitempty"`
}

// AddSettings adds the settings that differ between two records. Call it after s.Skipped has all offline hosts.
func (s *Summary) AddSettings(from, to *state.Record) {
	for _, d := range from.DiffByKey(to) {
		address, ownedByHost := d.Owner.Host()
		if !ownedByHost {
			address = ""
		}
		host := state.FindHost(to.Spec, address)
		if host != nil && host.ControlPlane && slices.Contains(s.Skipped, address) {
			continue
		}
		change := SettingChange{Setting: d.Item, Host: address, Pool: d.Owner.Pool(), Operation: d.Operation, Secret: d.From == ""}
		if d.Operation != state.Add {
			change.From = d.From
		}
		if d.Operation != state.Remove {
			change.To = d.To
		}
		s.Settings = append(s.Settings, change)
		// Another stage lists a host or pool that is added or removed, a new image, and a host's new pool.
		if d.Item != d.Owner && d.Item != state.PoolOfHost(address) && (!d.OwnerChanged || d.Operation == state.Add) {
			s.Changes = append(s.Changes, Change{Host: address, Pool: change.Pool, ID: stepid.ChangeSetting, Action: d.String()})
		}
	}
}
