package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Plan is what a command is about to do. Its JSON is a public format: fields are only ever added.
type Plan struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Cluster    string   `json:"cluster"`
	Changes    []Change `json:"changes"`
	// Skipped names the hosts that are offline.
	Skipped []string `json:"skipped"`
	// Notes say where the cluster stays other than the file.
	Notes []string `json:"notes"`

	stages []func(context.Context) error
	// passed are the failures that held no later stage up.
	passed []error
}

// Change is one line of a plan.
type Change struct {
	// Host is absent for a change to the cluster as a whole.
	Host   string `json:"host,omitempty"`
	Action string `json:"action"`
	// Needs is a flag without which the change is left out.
	Needs string `json:"needs,omitempty"`
}

// Confirm is shown a plan before anything is changed, and may stop it with an error.
type Confirm func(*Plan) error

func newPlan(cluster string) *Plan {
	return &Plan{APIVersion: recordVersion, Kind: "Plan", Cluster: cluster, Changes: []Change{}, Skipped: []string{}, Notes: []string{}}
}

func (p *Plan) say(host string, actions ...string) {
	for _, action := range actions {
		p.Changes = append(p.Changes, Change{Host: host, Action: action})
	}
}

// then adds work, to be done after all that was added before.
func (p *Plan) then(stage func(context.Context) error) { p.stages = append(p.stages, stage) }

// Idle reports whether there is nothing to do, with the flags that were given.
func (p *Plan) Idle() bool {
	return !slices.ContainsFunc(p.Changes, func(c Change) bool { return c.Needs == "" })
}

func (p *Plan) carryOut(ctx context.Context) error {
	for _, stage := range p.stages {
		if err := stage(ctx); err != nil {
			return errors.Join(append(p.passed, err)...)
		}
	}
	return errors.Join(p.passed...)
}

// goOnAfter keeps the failure of some hosts for the end, so that it costs the others nothing.
func (p *Plan) goOnAfter(err error) error {
	if _, some := errors.AsType[*UnfinishedError](err); some {
		p.passed = append(p.passed, err)
		return nil
	}
	return err
}

// String lists the changes host by host.
func (p *Plan) String() string {
	headline := fmt.Sprintf("Plan for cluster %s:", p.Cluster)
	if len(p.Changes) == 0 {
		headline = fmt.Sprintf("There is nothing to do in cluster %s.", p.Cluster)
	}
	var rows []problem
	for _, change := range p.Changes {
		where, text := change.Host, change.Action
		if where == "" {
			where = inCluster
		}
		if change.Needs != "" {
			text += " (left out: needs " + change.Needs + ")"
		}
		if row := find(rows, func(row *problem) bool { return row.where == where }); row != nil {
			row.text += "\n" + text
		} else {
			rows = append(rows, problem{where, text})
		}
	}
	lines := []string{strings.TrimSpace((&hostProblems{headline, rows}).Error())}
	for _, note := range p.Notes {
		lines = append(lines, "Note: "+note)
	}
	return strings.Join(lines, "\n")
}

// due runs the checks alone, and returns the names of the steps that each machine has yet to take.
// A check that cannot be made usually rests on an earlier step, and so counts as due.
func due(ctx context.Context, steps []*step) map[*machine][]string {
	lanes := map[*machine][]*step{}
	for _, s := range steps {
		for _, m := range s.On {
			lanes[m] = append(lanes[m], s)
		}
	}
	pending := map[*machine][]string{}
	var group errgroup.Group
	group.SetLimit(4 * parallelHosts)
	for m, lane := range lanes {
		names := make([]string, len(lane))
		pending[m] = names
		for i, s := range lane {
			group.Go(func() error {
				if done, err := isDone(ctx, s.Done, m); !done || err != nil {
					names[i] = s.Name
				}
				return nil
			})
		}
	}
	_ = group.Wait()
	for m, names := range pending {
		pending[m] = filter(names, func(name string) bool { return name != "" })
	}
	return pending
}
