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

// Builder builds the steps that bring control planes to the desired state.
type Builder struct {
	Session *session.Session
	Desired *state.Desired
}

// CopySharedKeys copies the CAs and keys that all control planes share.
func (b Builder) CopySharedKeys(controlPlanes []*session.Host) *steps.Step {
	return steps.WriteFiles(stepid.CopySharedCertificates.Named("copy shared certificates and keys"), controlPlanes, func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		for _, file := range b.Desired.PKI.Files() {
			set.Add(file.Path, file.Mode, *file.Data, nil)
		}
		return &set
	})
}

func (b Builder) provision() provision.Builder { return provision.Builder(b) }

func staticPodsOn(h *session.Host) staticpod.ControlPlane {
	return staticpod.ControlPlane{Conn: h.Conn, Name: h.Name(), IP: h.Observed.IP}
}

// PrepareSteps are the first steps on control planes that have the shared keys. After them, the hosts serve
// the image store.
func (b Builder) PrepareSteps(controlPlanes []*session.Host) []*steps.Step {
	provisioner := b.provision()
	return append(provisioner.SystemSteps(controlPlanes), provisioner.WriteHostConfig(controlPlanes), provisioner.IssueKubeletCertificate(controlPlanes), provisioner.UploadYurtNode(controlPlanes), provisioner.StartYurtNode(controlPlanes))
}

// StartSteps follow PrepareSteps. staticPods are the steps that write the static pods, which depend on the command.
func (b Builder) StartSteps(controlPlanes []*session.Host, staticPods ...*steps.Step) []*steps.Step {
	provisioner := b.provision()
	return slices.Concat([]*steps.Step{
		provisioner.InstallPrograms(controlPlanes),
		b.configureAPIServer(controlPlanes),
		b.pinStaticPodImages(controlPlanes),
		b.recordEtcdDataDir(controlPlanes),
	}, staticPods, []*steps.Step{
		provisioner.StartContainerd(controlPlanes),
		provisioner.PullImages(controlPlanes),
		provisioner.StartKubelet(controlPlanes),
		provisioner.StartTunnelServer(controlPlanes),
		provisioner.StartTunnelAgent(controlPlanes),
		provisioner.EnableReleaseSwitchUnits(controlPlanes),
	})
}

// Steps are PrepareSteps and StartSteps.
func (b Builder) Steps(controlPlanes []*session.Host, staticPods ...*steps.Step) []*steps.Step {
	return append(b.PrepareSteps(controlPlanes), b.StartSteps(controlPlanes, staticPods...)...)
}

// FinishSteps run once the static pods are written. They switch control planes to the desired release, and
// wait until they are ready.
func (b Builder) FinishSteps(controlPlanes []*session.Host) []*steps.Step {
	provisioner := b.provision()
	return []*steps.Step{provisioner.SwitchPrograms(controlPlanes), b.AwaitAPIServer(controlPlanes), provisioner.RegisterNodes(controlPlanes), b.awaitImageStore(controlPlanes), b.StartMaintenance(controlPlanes)}
}

// recordEtcdDataDir saves a non-default etcd data directory on the host, so that a later reset removes it.
func (b Builder) recordEtcdDataDir(controlPlanes []*session.Host) *steps.Step {
	dir := state.EtcdDataDir(b.Desired.Record.Spec)
	if dir == kubeadm.DefaultEtcdDataDir {
		controlPlanes = nil
	}
	return &steps.Step{
		Name: stepid.RecordEtcdDataDir.Named("record etcd data directory"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			return wipe.AreEtcdDataDirsRecorded(ctx, h.Conn, dir)
		},
		Do: func(ctx context.Context, h *session.Host) error { return wipe.RecordEtcdDataDirs(ctx, h.Conn, dir) },
	}
}

// FindEtcdData checks for an etcd database in the spec's data directory, on control planes that yurtadm has
// not set up yet. It stores the result in each host's Observed.HasEtcdData.
func FindEtcdData(ctx context.Context, spec *clusterfile.Cluster, hosts []*session.Host) error {
	for _, h := range session.Reachable(session.ControlPlanes(hosts)) {
		if !h.Observed.Managed {
			found, err := host.CheckCondition(ctx, h.Conn, `[ -d "$1/member" ]`, state.EtcdDataDir(spec))
			if err != nil {
				return fmt.Errorf("%s: %w", h.Address, err)
			}
			h.Observed.HasEtcdData = found
		}
	}
	return nil
}
