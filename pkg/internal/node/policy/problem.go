package policy

import (
	"context"
	"path/filepath"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const problemVersion = 1

// problemPath is the file that says why the current NetworkPolicies are not enforced. It is missing on a node that
// never had a problem.
func problemPath(dir string) string { return filepath.Join(dir, "policy-problem.json") }

func writeProblem(dir string, problem condition.Problem) error {
	if problem.Reason == "" && isMissing(problemPath(dir)) {
		return nil
	}
	return durable.Save(problemPath(dir), 0o644, problemVersion, problem)
}

// ReportProblems keeps the Node's condition equal to the problem that the Enforcer recorded in dir, until ctx ends. The
// pod network's daemon has no write access to the API. A node that never had a problem sends no request.
func ReportProblems(ctx context.Context, api watch.Client, node, dir string) {
	for ticks := time.Tick(2 * time.Second); isMissing(problemPath(dir)); {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
	condition.Report(ctx, api, node, nodeconfig.PolicyCondition, func() condition.Problem {
		problem, _ := durable.Load[condition.Problem](problemPath(dir), problemVersion) // The Enforcer replaces an invalid file.
		return problem
	})
}
