// Package plan decides all that can destroy something: which host is which, what is added, removed
// and wiped, and whether etcd keeps its quorum. It takes desired and observed state, returns actions or
// a refusal, and does no I/O.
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

// Summary is what a command is about to do, in words. Its JSON is a public format: fields are only ever added.
type Summary struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Cluster    string   `json:"cluster"`
	Changes    []Change `json:"changes"`
	// Skipped names the hosts that are offline.
	Skipped []string `json:"skipped"`
	// SetAside names the values of the file that are not applied, as a command changed them later.
	SetAside []state.Item `json:"setAside"`
	// Notes say where the cluster stays other than the file.
	Notes []string `json:"notes"`
	// APIDown says that the changes only start the API, and that the rest is not known yet.
	APIDown bool `json:"apiDown,omitempty"`
}

// Change is one line of a plan.
type Change struct {
	// Host is absent for a change to the cluster as a whole.
	Host string `json:"host,omitempty"`
	// ID is stable. Action is for people, and may be reworded.
	ID     stepid.ID `json:"id"`
	Action string    `json:"action"`
	// Needs is a flag without which the change is left out.
	Needs string `json:"needs,omitempty"`
	// Destructive says that it removes, wipes or restores something.
	Destructive bool `json:"destructive,omitempty"`
}

// Confirm is shown a plan before anything is changed, and may stop it with an error.
type Confirm func(*Summary) error

// NewSummary returns a summary with no changes.
func NewSummary(cluster string) *Summary {
	return &Summary{
		APIVersion: "yurtadm.io/v1alpha1", Kind: "Plan", Cluster: cluster,
		Changes: []Change{}, Skipped: []string{}, SetAside: []state.Item{}, Notes: []string{},
	}
}

// Add lists changes to a host, or with no address to the cluster.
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

// Destructive reports whether the plan removes, wipes or restores anything.
func (s *Summary) Destructive() bool {
	return slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Destructive })
}

// Idle reports whether there is nothing to do, with the flags that were given.
func (s *Summary) Idle() bool {
	return !slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Needs == "" })
}

// Differs reports whether the cluster is other than the file says, whether or not this plan changes that.
func (s *Summary) Differs() bool { return len(s.Changes)+len(s.SetAside) > 0 }

// ByHost returns the changes with one entry for each host.
func (s *Summary) ByHost() []failure.Problem {
	var rows []failure.Problem
	for _, change := range s.Changes {
		where, text := cmp.Or(change.Host, "cluster"), change.Action
		if change.Needs != "" {
			text += " (left out: needs " + change.Needs + ")"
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
