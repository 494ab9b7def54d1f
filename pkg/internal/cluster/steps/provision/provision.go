// Package provision sets up hosts: the kernel, programs, services, and the Node.
package provision

import (
	"context"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/wipe"
)

// Builder makes the steps that lead to a desired state.
type Builder struct {
	Session *session.Session
	Desired *state.Desired
}

// Remember comes before any change to a host, so that reset can give it back as it was.
func Remember(on []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.SaveHostState.Named("save host state"), On: on,
		Done: func(_ context.Context, h *session.Host) (bool, error) { return h.Has.Managed, nil },
		Do:   func(ctx context.Context, h *session.Host) error { return wipe.Remember(ctx, h.Conn) },
	}
}

// NodeSteps set up nodes, which take their software from the control planes once storeUp has run.
// Over SSH and by token they differ only in how a node gets its certificate and its Node.
func (b Builder) NodeSteps(nodes []*session.Host, certify, register *steps.Step, storeUp ...*steps.Step) []*steps.Step {
	configured, installed := b.WriteHostConfig(nodes), b.InstallPrograms(nodes)
	configured.After, installed.After = certify.After, storeUp
	return slices.Concat([]*steps.Step{Remember(nodes)}, b.SystemSteps(nodes), []*steps.Step{
		configured,
		certify,
		b.SendYurtNode(nodes),
		b.StartYurtNode(nodes),
		installed,
		b.EnableSwitchUnit(nodes),
		register,
		b.startYurthub(nodes),
		b.StartTunnelAgent(nodes),
		b.offerMirror(nodes),
		b.StartContainerd(nodes),
		b.PullImages(nodes),
		b.awaitYurthub(nodes),
		b.StartKubelet(nodes),
	})
}

// SSHNodeSteps are NodeSteps for nodes that join a running cluster over SSH.
func (b Builder) SSHNodeSteps(nodes []*session.Host) []*steps.Step {
	return b.NodeSteps(nodes, b.IssueKubeletCertificate(nodes), b.RegisterNodes(nodes))
}

// SystemSteps prepare the operating system of any host.
func (b Builder) SystemSteps(on []*session.Host) []*steps.Step {
	return []*steps.Step{b.setUpKernel(on), openFirewall(on), excludeFromNetworkManager(on), b.addHostAliases(on)}
}
