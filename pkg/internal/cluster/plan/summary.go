// Package plan makes every decision that can be destructive: which machine is which recorded host, what is added,
// removed and reset, and whether etcd keeps quorum. It takes the desired and observed state, returns actions or an
// error, and does no I/O.
package plan

import (
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Summary describes what a command is about to do. Its JSON is a public format: fields are only ever added.
type Summary struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Cluster    string   `json:"cluster"`
	Changes    []Change `json:"changes"`
	// Settings has each setting that the Clusterfile changes, with its old and new value.
	Settings []SettingChange `json:"settings"`
	// Skipped names the hosts that are offline.
	Skipped []string `json:"skipped"`
	// Overridden lists the values of the Clusterfile that are not applied, because another yurtadm command changed them later.
	Overridden []state.SpecItem `json:"setAside"`
	// Notes explain where the cluster will still differ from the Clusterfile.
	Notes []string `json:"notes"`
	// APIDown is true if the changes only start the API server, and the remaining changes are not known yet.
	APIDown bool `json:"apiDown,omitempty"`
	// HostsNotChecked is true if the plan was made without SSH, and so has no repairs of hosts.
	HostsNotChecked bool `json:"hostsNotChecked,omitempty"`
}

// Change is one line of a plan.
type Change struct {
	// Host is absent for a change to the cluster as a whole.
	Host string `json:"host,omitempty"`
	// Pool is present for a change of one pool's settings or versions.
	Pool string `json:"pool,omitempty"`
	// ID is stable. Action is for people, and may be reworded.
	ID     stepid.ID `json:"id"`
	Action string    `json:"action"`
	// Needs is the flag or command that the user must use to get this change. This run skips the change.
	// It may also be NeedsSSH, for a change that needs SSH in a run without it. Such a run refuses the whole plan.
	Needs string `json:"needs,omitempty"`
	// Destructive is true if the change must be confirmed: it removes, wipes or restores something, or it changes which
	// traffic is allowed or what may run on a control plane.
	Destructive bool `json:"destructive,omitempty"`
}

// ConfirmFunc is called with the plan before anything is changed. An error cancels the command.
type ConfirmFunc func(*Summary) error

// NewSummary returns a summary with no changes.
func NewSummary(cluster string) *Summary {
	return &Summary{
		APIVersion: "yurtadm.io/v1alpha1", Kind: "Plan", Cluster: cluster,
		Changes: []Change{}, Settings: []SettingChange{}, Skipped: []string{}, Overridden: []state.SpecItem{}, Notes: []string{},
	}
}

// Add adds changes to a host, or to the cluster if address is empty.
func (s *Summary) Add(address string, actions ...stepid.Name) {
	for _, action := range actions {
		s.Changes = append(s.Changes, Change{Host: address, ID: action.ID, Action: action.Text})
	}
}

// AddInPool adds a change whose text has the word "pool" and that pool's name. The plan's text merges such changes.
func (s *Summary) AddInPool(pool string, action stepid.Name) {
	s.Changes = append(s.Changes, Change{Pool: pool, ID: action.ID, Action: action.Text})
}

// AddDestructive is Add for changes that remove, wipe or restore something.
func (s *Summary) AddDestructive(address string, actions ...stepid.Name) {
	for _, action := range actions {
		s.Changes = append(s.Changes, Change{Host: address, ID: action.ID, Action: action.Text, Destructive: true})
	}
}

// IsDestructive reports whether any change of the plan is destructive.
func (s *Summary) IsDestructive() bool {
	return slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Destructive })
}

// IsNoOp reports whether there is nothing to do, with the flags that were given.
func (s *Summary) IsNoOp() bool {
	return !slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Needs == "" })
}

// HasDifferences reports whether the cluster differs from the Clusterfile, even if this plan does not change that.
func (s *Summary) HasDifferences() bool { return len(s.Changes)+len(s.Overridden) > 0 }
