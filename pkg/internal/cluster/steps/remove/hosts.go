package remove

import (
	"context"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/controlplane"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/wipe"
)

// Options configure how hosts are removed.
type Options struct {
	// Hosts has the connection for each removal's address.
	Hosts map[string]*session.Host
	// Spec is the spec without the removed hosts, and RemainingControlPlanes are its working control planes.
	Spec                   *clusterfile.Cluster
	RemainingControlPlanes []*session.Host
	// DrainTimeout is how long the eviction of a node's pods may take.
	DrainTimeout time.Duration
	// DeleteVolumes deletes the data of the local volumes on the hosts that are reset.
	DeleteVolumes bool
}

// PlanHostRemovals adds a stage for each removal to a plan. Both reset and apply use it.
//
// A Reinstalled host has already lost its data. It stays in the spec and joins again, so it is neither drained nor
// reset. A removal's Wipe holds the IDs that the host must have to be reset, or nil if it is not to be reset.
func PlanHostRemovals(ctx context.Context, s *session.Session, p *steps.Plan, removals []plan.Removal, o Options) error {
	var volumes VolumesToDelete // They are planned last, so that the summary has them after their host's removal.
	for _, removal := range removals {
		p.Summary.AddDestructive(removal.HostEntry.Address, removal.Name())
		if !removal.Reinstalled {
			losses, err := podDataLossWarnings(ctx, s, removal.HostEntry.Node)
			if err != nil {
				return err
			}
			p.Summary.AddDestructive(removal.HostEntry.Address, losses...)
		}
		p.AddStage(removal.Name(), func(ctx context.Context) error { return removeHost(ctx, s, removal, o, volumes) })
	}
	volumes, err := planRemovedVolumes(ctx, s, p.Summary, removals, o)
	return err
}

// removeHost removes the host from the cluster record last, so that an interrupted run finds it again.
func removeHost(ctx context.Context, s *session.Session, r plan.Removal, o Options, volumes VolumesToDelete) error {
	node, h := r.HostEntry.Node, o.Hosts[r.HostEntry.Address]
	if err := checkLockAndHostIdentity(ctx, s, r, h); err != nil {
		return err
	}
	if !r.Reinstalled {
		if err := drain(ctx, s, node, o.DrainTimeout); err != nil {
			return err
		}
	}
	if r.ControlPlane {
		if err := removeFromEtcd(ctx, s, r, h, o); err != nil {
			return err
		}
	}
	if err := s.CheckLock(ctx); err != nil {
		return err
	}
	if err := RevokeNode(ctx, s, node); err != nil || r.Reinstalled {
		return err
	}
	s.Out.Step(stepid.DeleteNode.Named("revoke and delete node " + node))
	if r.Wipe != nil {
		if err := Wipe(ctx, s, o.Hosts, volumes, plan.Wipe{Address: h.Address, Machine: *r.Wipe}); err != nil {
			return err
		}
	} else if h.Observed.Err != nil {
		s.Out.Warn(h.Address + " was not reset; if it becomes reachable again, run yurtadm reset on it")
	}
	return s.EditRecord(ctx, func(stored *state.Record) { stored.RemoveNode(node) })
}

// checkLockAndHostIdentity verifies that this run still holds the lock, and that the host to reset is still the planned one.
func checkLockAndHostIdentity(ctx context.Context, s *session.Session, r plan.Removal, h *session.Host) error {
	if err := s.CheckLock(ctx); err != nil || r.Wipe == nil {
		return err
	}
	return h.CheckIdentity(ctx, *r.Wipe)
}

func removeFromEtcd(ctx context.Context, s *session.Session, r plan.Removal, h *session.Host, o Options) error {
	// The API client must switch to another API server before this host's etcd member is removed.
	if err := s.FetchKubeconfig(ctx, o.Spec, o.RemainingControlPlanes); err != nil || r.EtcdMember.ID == 0 {
		return err
	}
	if r.Wipe != nil {
		if err := controlplane.CheckEtcdMemberRemovable(ctx, s, r.EtcdMember); err != nil {
			return err
		}
		if err := h.CheckIdentity(ctx, *r.Wipe); err != nil {
			return err
		}
		if err := controlplane.PrepareEtcdStop(ctx, s, h); err != nil {
			return err
		}
	}
	return controlplane.RemoveEtcdMember(ctx, s, r.EtcdMember)
}

// Wipe resets hosts in parallel: it removes what yurtadm installed. Before each step it
// checks that the host is the planned machine.
func Wipe(ctx context.Context, s *session.Session, hosts map[string]*session.Host, volumes VolumesToDelete, wipes ...plan.Wipe) error {
	if err := s.CheckLock(ctx); err != nil {
		return err
	}
	expected := map[*session.Host]state.Fingerprint{}
	targets := lists.Map(wipes, func(w plan.Wipe) *session.Host {
		expected[hosts[w.Address]] = w.Machine
		return hosts[w.Address]
	})
	checkIdentity := func(ctx context.Context, h *session.Host) error { return h.CheckIdentity(ctx, expected[h]) }
	all := lists.Map(wipe.Steps(), func(part wipe.Step) *steps.Step {
		return &steps.Step{
			Name: part.Name, Targets: targets,
			Done: func(ctx context.Context, h *session.Host) (bool, error) { return part.Done(ctx, h.Conn) },
			Do: func(ctx context.Context, h *session.Host) error {
				if err := checkIdentity(ctx, h); err != nil {
					return err
				}
				return part.Do(ctx, h.Conn)
			},
		}
	})
	err := steps.Do(ctx, s, volumes.insertStep(all, targets, checkIdentity)...)
	for _, h := range targets {
		s.UnlockHost(h) // The reset has removed its lock file.
	}
	return err
}
