package serve

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/portguard"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// recheckPeriod is how soon a Node that was created again, or restored, gets its condition back.
const recheckPeriod = 5 * time.Minute

type nodeCondition struct {
	Type               string    `json:"type"`
	Status             string    `json:"status,omitempty"`
	Reason             string    `json:"reason,omitempty"`
	Message            string    `json:"message,omitempty"`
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

// reportPortFilter reports, as a Node condition, any problem with the filter that reserves the host's
// loopback ports for root, until ctx ends. While there is no problem it
// reads the Node once, and writes nothing.
func reportPortFilter(ctx context.Context, api watch.Client, node string, problem func() portguard.Problem) {
	api.RunWithBackoff(ctx, "the Node's condition "+nodeconfig.PortFilterCondition, func() error {
		for ticks := time.Tick(time.Second); ; {
			reported, at := problem(), time.Now()
			if err := setCondition(ctx, api, node, reported); err != nil {
				return err
			}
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

func setCondition(ctx context.Context, api watch.Client, name string, problem portguard.Problem) error {
	path := "/api/v1/nodes/" + url.PathEscape(name)
	node, err := watch.Get[nodeObject](ctx, api, path)
	if err != nil && (problem.Reason != "" || !errors.Is(err, watch.ErrNotFound)) {
		return err
	}
	var current portguard.Problem
	for _, c := range node.Status.Conditions {
		if c.Type == nodeconfig.PortFilterCondition {
			current = portguard.Problem{Reason: c.Reason, Cause: c.Message}
		}
	}
	if current == problem {
		return nil
	}
	condition := nodeCondition{Type: nodeconfig.PortFilterCondition, Directive: "delete"}
	if problem.Reason != "" {
		condition = nodeCondition{
			Type: condition.Type, Status: "True", Reason: problem.Reason, Message: problem.Cause, LastTransitionTime: time.Now().UTC().Truncate(time.Second),
		}
	}
	return api.Patch(ctx, path+"/status", map[string]nodeStatus{"status": {[]nodeCondition{condition}}})
}
