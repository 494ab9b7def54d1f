package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/controlplane"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// recoverAndUpdate is updateCluster for a cluster whose API server is down. Starting the API server is a separate
// plan, because the other changes cannot be planned until it is reachable.
func (o ApplyOptions) recoverAndUpdate(ctx context.Context, s *session.Session, requested *clusterfile.Cluster, controlPlanes []*session.Host, apiErr error) (*plan.Summary, error) {
	controlPlanes = s.FilterInstalledControlPlanes(controlPlanes)
	p, err := planRecovery(ctx, s, lists.Filter(controlPlanes, func(h *session.Host) bool { return h.Observed.HasEtcdData }))
	if err != nil {
		return nil, err
	}
	addDiagnosis := func(ctx context.Context, err error) error {
		return errors.Join(err, session.EtcdHealth(ctx, controlPlanes).CheckQuorum(), errors.New("run yurtadm certs check to see whether its certificates have expired"))
	}
	if p.Summary.IsNoOp() {
		return nil, addDiagnosis(ctx, fmt.Errorf("%w\nNothing was changed.", apiErr)) //nolint:revive,staticcheck // It ends with a sentence.
	}
	p.AddStage(stepid.WaitAPI.Named("wait for API server"), func(ctx context.Context) error {
		s.Reinspect(ctx)
		err := await.Until(ctx, "the API server", 2*time.Minute, func(ctx context.Context) error {
			_, err := s.FindRecord(ctx, controlPlanes)
			return cmp.Or(err, s.RequireRecord())
		})
		if err != nil {
			return addDiagnosis(ctx, err)
		}
		return nil
	})
	if err := o.confirmAndRun(ctx, s, p); err != nil || o.DryRun {
		return p.Summary, err
	}
	summary, err := o.updateCluster(ctx, s, requested)
	if err != nil {
		err = fmt.Errorf("the control plane was started, but the rest of the apply failed: %w", err)
	}
	return summary, err
}

func planRecovery(ctx context.Context, s *session.Session, controlPlanes []*session.Host) (*steps.Plan, error) {
	p := steps.NewPlan(s.LocalClusterfile.Name)
	p.Summary.APIDown, p.Summary.Notes = true, []string{"the API server is unreachable, so other changes are planned after it has started."}
	list := []*steps.Step{controlplane.Recover(controlPlanes)}
	if len(controlPlanes) == 1 {
		newAddressSteps, err := singleControlPlaneSteps(ctx, s, controlPlanes[0])
		if err != nil {
			return nil, err
		}
		if newAddressSteps != nil {
			list = newAddressSteps
		}
	}
	pending := steps.FindPending(ctx, list)
	for _, h := range controlPlanes {
		p.Summary.Add(h.Address, pending[h]...)
	}
	p.AddStage(stepid.StartControlPlane.Named("start control plane"), func(ctx context.Context) error { return steps.Do(ctx, s, list...) })
	return p, nil
}

// singleControlPlaneSteps returns the steps that start a cluster's only control plane on a new IP address, using
// its copy of the record. It returns nil for any other host. The next plan updates the etcd member's address.
func singleControlPlaneSteps(ctx context.Context, s *session.Session, h *session.Host) ([]*steps.Step, error) {
	targets := []*session.Host{h}
	record, err := session.NewestRecord(ctx, targets, nodeconfig.RecordCopyFile)
	if record == nil || len(state.ControlPlanes(record.Spec)) > 1 || !h.Observed.IP.IsValid() {
		return nil, err
	}
	entry := record.HostEntryByNodeName(h.Observed.Node())
	if entry == nil || entry.IP == h.Observed.IP {
		return nil, nil
	}
	entry.IP = h.Observed.IP
	record.UpdateAddresses([]state.AddressUpdate{{Node: entry.Node, From: entry.Address, To: h.Address}})
	img, err := session.LoadImage(ctx, session.StoreBlobs(targets), record.Image)
	if err != nil {
		return nil, err
	}
	provisioner := provision.Builder{Session: s, Desired: &state.Desired{Record: record, Image: img.Image, Blobs: img.Blobs, SharedNodeConfig: record.SharedNodeConfig(img.Image)}}
	if err := cmp.Or(readPKI(ctx, s, provisioner.Desired, targets), provisioner.ResolveDesiredHosts(ctx, targets, state.NodeOptions{}, nil)); err != nil {
		return nil, err
	}
	return controlplane.Builder(provisioner).ReissueSteps(h), nil
}
