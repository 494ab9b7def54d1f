// Package steps runs a command's actions, and has the kinds of step that the packages beneath it share.
//
// A step looks before it acts. So running a command again resumes it, and on a finished cluster changes nothing.
package steps

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/runbook"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Step is work on hosts, or on WholeCluster.
type Step = runbook.Step[*session.Host]

// WholeCluster is the target of a step that runs once.
func WholeCluster() []*session.Host { return []*session.Host{nil} }

// OnceFor is the target of a step that runs once, and only if there are such hosts.
func OnceFor(hosts []*session.Host) []*session.Host { return WholeCluster()[:min(1, len(hosts))] }

// After makes a step wait until an earlier one has succeeded on all its hosts, and returns it.
func After(earlier, step *Step) *Step {
	step.After = append(step.After, earlier)
	return step
}

// Always is a step that has no check, and acts each time.
func Always(name stepid.Name, on []*session.Host, do func(context.Context, *session.Host) error) *Step {
	return &Step{Name: name, On: on, Do: do, Done: func(context.Context, *session.Host) (bool, error) { return false, nil }}
}
