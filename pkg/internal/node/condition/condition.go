// Package condition reports the problems that yurt-node finds on its host, as conditions of the Node.
package condition

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

// recheckPeriod is how soon a Node that was created again, or restored, gets its condition back.
const recheckPeriod = 5 * time.Minute

// Problem is the reason and the message of a condition. The zero value means that there is no problem, and
// then the Node does not have the condition.
type Problem struct{ Reason, Cause string }

type nodeCondition struct {
	Type               string    `json:"type"`
	Status             string    `json:"status,omitempty"`
	Reason             string    `json:"reason,omitempty"`
	Message            string    `json:"message,omitempty"`
	LastHeartbeatTime  time.Time `json:"lastHeartbeatTime,omitzero"`
	LastTransitionTime time.Time `json:"lastTransitionTime,omitzero"`
	Directive          string    `json:"$patch,omitempty"`
}

type nodeStatus struct {
	Conditions []nodeCondition `json:"conditions"`
}

type nodeObject struct {
	watch.Meta
	Status nodeStatus `json:"status"`
}

// Report keeps a Node's condition of one type equal to problem, until ctx ends. While there is no problem it
// reads the Node once, and writes nothing.
func Report(ctx context.Context, api watch.Client, node, conditionType string, problem func() Problem) {
	deniedDelay := time.Second
	api.RunWithBackoff(ctx, "the Node's condition "+conditionType, func() error {
		for ticks := time.Tick(time.Second); ; {
			reported, at := problem(), time.Now()
			if err := set(ctx, api, node, conditionType, reported); err != nil {
				if watch.IsDenied(err) { // A removed node must not use up a metered link.
					select {
					case <-ctx.Done():
					case <-time.After(deniedDelay):
					}
					deniedDelay = min(2*deniedDelay, recheckPeriod)
				}
				return err
			}
			deniedDelay = time.Second
			for problem() == reported && (reported.Reason == "" || time.Since(at) < recheckPeriod) {
				select {
				case <-ctx.Done():
					return nil
				case <-ticks:
				}
			}
		}
	})
}

// Renew writes a condition with a new lastHeartbeatTime, which shows that the problem still exists. For the zero
// Problem it removes the condition.
func Renew(ctx context.Context, api watch.Client, node, conditionType string, problem Problem, since time.Time) error {
	if problem.Reason == "" {
		return set(ctx, api, node, conditionType, problem)
	}
	return patch(ctx, api, node, nodeCondition{
		Type: conditionType, Status: "True", Reason: problem.Reason, Message: problem.Cause,
		LastHeartbeatTime: time.Now().UTC().Truncate(time.Second), LastTransitionTime: since.UTC().Truncate(time.Second),
	})
}

func pathOf(node string) string { return "/api/v1/nodes/" + url.PathEscape(node) }

func set(ctx context.Context, api watch.Client, name, conditionType string, problem Problem) error {
	node, err := watch.Get[nodeObject](ctx, api, pathOf(name))
	if err != nil && (problem.Reason != "" || !errors.Is(err, watch.ErrNotFound)) {
		return err
	}
	var current Problem
	for _, c := range node.Status.Conditions {
		if c.Type == conditionType {
			current = Problem{Reason: c.Reason, Cause: c.Message}
		}
	}
	if current == problem {
		return nil
	}
	condition := nodeCondition{Type: conditionType, Directive: "delete"}
	if problem.Reason != "" {
		condition = nodeCondition{
			Type: condition.Type, Status: "True", Reason: problem.Reason, Message: problem.Cause, LastTransitionTime: time.Now().UTC().Truncate(time.Second),
		}
	}
	return patch(ctx, api, name, condition)
}

func patch(ctx context.Context, api watch.Client, node string, condition nodeCondition) error {
	return api.Patch(ctx, pathOf(node)+"/status", map[string]nodeStatus{"status": {[]nodeCondition{condition}}})
}
