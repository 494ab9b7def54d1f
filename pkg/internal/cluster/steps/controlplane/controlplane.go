// Package controlplane changes control planes: keys, static pods and etcd members.
package controlplane

import (
	"context"
	"fmt"
	"slices"

	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/wipe"
)

// Builder makes the steps that lead to a desired state.
type Builder struct {
	Session *session.Session
	Desired *state.Desired
}

// ShareKeys gives control planes the CAs and keys that all of them have.
func (b Builder) ShareKeys(planes []*session.Host) *steps.Step {
	return steps.WriteFiles(stepid.CopySharedCertificates.Named("copy shared certificates and keys"), planes, func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		for _, file := range b.Desired.PKI.Files() {
			set.Add(file.Path, file.Mode, *file.Data, nil)
		}
		return &set
	})
}

func (b Builder) provision() provision.Builder { return provision.Builder(b) }

func podsOn(h *session.Host) staticpod.ControlPlane {
	return staticpod.ControlPlane{Conn: h.Conn, Name: h.Name(), IP: h.Has.IP}
}

// PrepareSteps come first on control planes that have the cluster's keys. After the last, they serve the image store.
func (b Builder) PrepareSteps(planes []*session.Host) []*steps.Step {
	hosts := b.provision()
	return append(hosts.SystemSteps(planes), hosts.WriteHostConfig(planes), hosts.IssueKubeletCertificate(planes), hosts.SendYurtNode(planes), hosts.StartYurtNode(planes))
}

// StartSteps follow PrepareSteps. What makes the static pods differs from one command to the next.
func (b Builder) StartSteps(planes []*session.Host, staticPods ...*steps.Step) []*steps.Step {
	hosts := b.provision()
	return slices.Concat([]*steps.Step{
		hosts.InstallPrograms(planes),
		b.configureAPIServer(planes),
		b.pinImages(planes),
		b.recordDataDir(planes),
	}, staticPods, []*steps.Step{
		hosts.StartContainerd(planes),
		hosts.PullImages(planes),
		hosts.StartKubelet(planes),
		hosts.StartTunnelServer(planes),
		hosts.StartTunnelAgent(planes),
		hosts.EnableSwitchUnit(planes),
	})
}

// Steps are PrepareSteps and StartSteps.
func (b Builder) Steps(planes []*session.Host, staticPods ...*steps.Step) []*steps.Step {
	return append(b.PrepareSteps(planes), b.StartSteps(planes, staticPods...)...)
}

// FinishSteps bring control planes whose static pods are in place to their programs, and wait for them.
func (b Builder) FinishSteps(planes []*session.Host) []*steps.Step {
	hosts := b.provision()
	return []*steps.Step{hosts.SwitchPrograms(planes), b.AwaitAPIServer(planes), hosts.RegisterNodes(planes), b.awaitStore(planes), b.StartMaintenance(planes)}
}

// recordDataDir has a later reset remove etcd's data from a folder other than the usual one.
func (b Builder) recordDataDir(planes []*session.Host) *steps.Step {
	dir := state.EtcdDataDir(b.Desired.Record.Spec)
	if dir == kubeadm.DefaultEtcdDataDir {
		planes = nil
	}
	return &steps.Step{
		Name: stepid.RecordEtcdDataDir.Named("record etcd data directory"), On: planes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) { return wipe.Recorded(ctx, h.Conn, dir) },
		Do:   func(ctx context.Context, h *session.Host) error { return wipe.Record(ctx, h.Conn, dir) },
	}
}

// FindEtcdData looks for a database in a spec's data directory, on control planes that yurtadm has yet to set up.
func FindEtcdData(ctx context.Context, spec *clusterfile.Cluster, hosts []*session.Host) error {
	for _, h := range session.Reached(session.ControlPlanes(hosts)) {
		if !h.Has.Managed {
			found, err := host.Holds(ctx, h.Conn, `[ -d "$1/member" ]`, state.EtcdDataDir(spec))
			if err != nil {
				return fmt.Errorf("%s: %w", h.Address, err)
			}
			h.Has.EtcdData = found
		}
	}
	return nil
}
