// Package steps runs a command's steps, and provides the common step types for its subpackages.
//
// A step checks the current state before it changes anything. So running a command again resumes it, and
// changes nothing on an up-to-date cluster.
package steps

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/runbook"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Step is work on hosts, or on WholeCluster. Its Done function checks whether there is nothing to do, and its Do
// function makes the change.
type Step = runbook.Step[*session.Host]

// WholeCluster is the target of a step that runs once. The step gets a nil host.
func WholeCluster() []*session.Host { return []*session.Host{nil} }

// OnceIfAny is the target of a step that runs once, and only if hosts is not empty.
func OnceIfAny(hosts []*session.Host) []*session.Host { return WholeCluster()[:min(1, len(hosts))] }

// After makes a step wait until an earlier one has succeeded on all its hosts, and returns it.
func After(earlier, step *Step) *Step {
	step.After = append(step.After, earlier)
	return step
}

// Always returns a step that has no check, and runs every time.
func Always(name stepid.Name, hosts []*session.Host, do func(context.Context, *session.Host) error) *Step {
	return &Step{Name: name, Targets: hosts, Do: do, Done: func(context.Context, *session.Host) (bool, error) { return false, nil }}
}
