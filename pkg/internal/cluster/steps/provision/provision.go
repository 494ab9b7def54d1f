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

// Builder builds the steps that bring hosts to the desired state.
type Builder struct {
	Session *session.Session
	Desired *state.Desired
}

// SaveHostStateForReset must run before any change to a host, so that reset can restore the host's original state.
func SaveHostStateForReset(hosts []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.SaveHostState.Named("save host state"), Targets: hosts,
		Done: func(_ context.Context, h *session.Host) (bool, error) { return h.Observed.Managed, nil },
		Do:   func(ctx context.Context, h *session.Host) error { return wipe.SaveHostState(ctx, h.Conn) },
	}
}

// NodeSteps set up nodes, which download their programs from the control planes after the storeReady steps
// have filled the image store.
// Joining over SSH and by token differ only in how a node gets its certificate and its Node.
func (b Builder) NodeSteps(nodes []*session.Host, issueCertificate, register *steps.Step, storeReady ...*steps.Step) []*steps.Step {
	configure, install := b.WriteHostConfig(nodes), b.InstallPrograms(nodes)
	// The host's configuration contains the CA certificate, so it waits for the same steps as the certificate.
	configure.After, install.After = issueCertificate.After, storeReady
	return slices.Concat([]*steps.Step{SaveHostStateForReset(nodes)}, b.SystemSteps(nodes), []*steps.Step{
		configure,
		issueCertificate,
		b.UploadYurtNode(nodes),
		b.StartYurtNode(nodes),
		install,
		b.EnableReleaseSwitchUnits(nodes),
		register,
		b.startYurthub(nodes),
		b.StartTunnelAgent(nodes),
		b.configureMirror(nodes),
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
func (b Builder) SystemSteps(hosts []*session.Host) []*steps.Step {
	return []*steps.Step{b.configureKernel(hosts), openFirewall(hosts), excludeFromNetworkManager(hosts), b.addHostAliases(hosts)}
}
