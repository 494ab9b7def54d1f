// Package plan makes every decision that can be destructive: which machine is which recorded host, what is added,
// removed and reset, and whether etcd keeps quorum. It takes the desired and observed state, returns actions or an
// error, and does no I/O.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Summary describes what a command is about to do. Its JSON is a public format: fields are only ever added.
type Summary struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Cluster    string   `json:"cluster"`
	Changes    []Change `json:"changes"`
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
	// ID is stable. Action is for people, and may be reworded.
	ID     stepid.ID `json:"id"`
	Action string    `json:"action"`
	// Needs is the flag or command that the user must use to get this change. This run skips the change.
	// It may also be NeedsSSH.
	Needs string `json:"needs,omitempty"`
	// Destructive is true if the change removes, wipes or restores something.
	Destructive bool `json:"destructive,omitempty"`
}

// ConfirmFunc is called with the plan before anything is changed. An error cancels the command.
type ConfirmFunc func(*Summary) error

// NewSummary returns a summary with no changes.
func NewSummary(cluster string) *Summary {
	return &Summary{
		APIVersion: "yurtadm.io/v1alpha1", Kind: "Plan", Cluster: cluster,
		Changes: []Change{}, Skipped: []string{}, Overridden: []state.SpecItem{}, Notes: []string{},
	}
}

// Add adds changes to a host, or to the cluster if address is empty.
func (s *Summary) Add(address string, actions ...stepid.Name) {
	for _, action := range actions {
		s.Changes = append(s.Changes, Change{Host: address, ID: action.ID, Action: action.Text})
	}
}

// AddDestructive is Add for changes that remove, wipe or restore something.
func (s *Summary) AddDestructive(address string, actions ...stepid.Name) {
	for _, action := range actions {
		s.Changes = append(s.Changes, Change{Host: address, ID: action.ID, Action: action.Text, Destructive: true})
	}
}

// IsDestructive reports whether the plan removes, wipes or restores anything.
func (s *Summary) IsDestructive() bool {
	return slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Destructive })
}

// IsNoOp reports whether there is nothing to do, with the flags that were given.
func (s *Summary) IsNoOp() bool {
	return !slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Needs == "" })
}

// HasDifferences reports whether the cluster differs from the Clusterfile, even if this plan does not change that.
func (s *Summary) HasDifferences() bool { return len(s.Changes)+len(s.Overridden) > 0 }

// ByHost returns the changes with one entry for each host.
func (s *Summary) ByHost() []failure.Problem {
	var rows []failure.Problem
	for _, change := range s.Changes {
		where, text := cmp.Or(change.Host, "cluster"), change.Action
		if change.Needs == NeedsSSH {
			text += " (needs SSH)"
		} else if change.Needs != "" {
			text += " (skipped: needs " + change.Needs + ")"
		}
		if row := lists.Find(rows, func(row *failure.Problem) bool { return row.Where == where }); row != nil {
			row.Text += "\n" + text
		} else {
			rows = append(rows, failure.Problem{Where: where, Text: text})
		}
	}
	return rows
}

func (s *Summary) String() string {
	headline := fmt.Sprintf("Plan for cluster %s:", s.Cluster)
	if len(s.Changes) == 0 {
		headline = fmt.Sprintf("There is nothing to do in cluster %s.", s.Cluster)
	}
	lines := []string{strings.TrimSpace((&failure.List{Headline: headline, Problems: s.ByHost()}).Error())}
	for _, note := range s.Notes {
		lines = append(lines, "Note: "+note)
	}
	return strings.Join(lines, "\n")
}
