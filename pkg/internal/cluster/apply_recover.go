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

// recoverAndChange is change for a cluster whose API is down. Starting the API is a plan of its own, as
// the rest cannot be known until it answers.
func (o ApplyOptions) recoverAndChange(ctx context.Context, s *session.Session, asked *clusterfile.Cluster, planes []*session.Host, apiErr error) (*plan.Summary, error) {
	planes = s.Installed(planes)
	p, err := planRecovery(ctx, s, lists.Filter(planes, func(h *session.Host) bool { return h.Has.EtcdData }))
	if err != nil {
		return nil, err
	}
	explain := func(ctx context.Context, err error) error {
		return errors.Join(err, session.AskEtcd(ctx, planes).CheckQuorum(), errors.New("yurtadm certs check shows whether its certificates have expired"))
	}
	if p.Summary.Idle() {
		return nil, explain(ctx, fmt.Errorf("%w\nNothing was changed.", apiErr)) //nolint:revive,staticcheck // It ends with a sentence.
	}
	p.AddStage(stepid.WaitAPI.Named("wait for API server"), func(ctx context.Context) error {
		s.Reinspect(ctx)
		err := await.Until(ctx, "the API", 2*time.Minute, func(ctx context.Context) error {
			_, err := s.FindRecord(ctx, planes)
			return cmp.Or(err, s.NeedRecord())
		})
		if err != nil {
			return explain(ctx, err)
		}
		return nil
	})
	if err := o.confirmAndRun(ctx, s, p); err != nil || o.DryRun {
		return p.Summary, err
	}
	summary, err := o.change(ctx, s, asked)
	if err != nil {
		err = fmt.Errorf("the control plane was started, and after that: %w", err)
	}
	return summary, err
}

func planRecovery(ctx context.Context, s *session.Session, planes []*session.Host) (*steps.Plan, error) {
	p := steps.NewPlan(s.Local.Name)
	p.Summary.APIDown, p.Summary.Notes = true, []string{"the API does not answer, so other changes are planned once it does."}
	list := []*steps.Step{controlplane.Revive(planes)}
	if len(planes) == 1 {
		moved, err := soleControlPlaneSteps(ctx, s, planes[0])
		if err != nil {
			return nil, err
		}
		if moved != nil {
			list = moved
		}
	}
	pending := steps.Due(ctx, list)
	for _, h := range planes {
		p.Summary.Add(h.Address, pending[h]...)
	}
	p.AddStage(stepid.StartControlPlane.Named("start control plane"), func(ctx context.Context) error { return steps.Do(ctx, s, list...) })
	return p, nil
}

// soleControlPlaneSteps start the only control plane of a cluster on a new IP address, from its copy of
// the record. They are nil for any other host. The next plan moves its etcd member.
func soleControlPlaneSteps(ctx context.Context, s *session.Session, h *session.Host) ([]*steps.Step, error) {
	one := []*session.Host{h}
	record, err := session.NewestRecord(ctx, one, nodeconfig.RecordCopyFile)
	if record == nil || len(state.ControlPlanes(record.Spec)) > 1 || !h.Has.IP.IsValid() {
		return nil, err
	}
	known := record.MemberNamed(h.Has.Node())
	if known == nil || known.IP == h.Has.IP {
		return nil, nil
	}
	known.IP = h.Has.IP
	record.UpdateAddresses([]state.AddressUpdate{{Node: known.Node, From: known.Address, To: h.Address}})
	img, err := session.LoadImage(ctx, one, record.Image)
	if err != nil {
		return nil, err
	}
	hosts := provision.Builder{Session: s, Desired: &state.Desired{Record: record, Image: img.Image, Blobs: img.Blobs, Shared: record.Share(img.Image)}}
	if err := cmp.Or(readKeys(ctx, s, hosts.Desired, one), hosts.Equip(ctx, one, state.NodeOptions{}, nil)); err != nil {
		return nil, err
	}
	return controlplane.Builder(hosts).ReissueSteps(h), nil
}
