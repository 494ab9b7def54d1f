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

// Options say how hosts are removed.
type Options struct {
	// Hosts has the connection for each removal's address.
	Hosts map[string]*session.Host
	// Spec is the one without the hosts, and Staying are its control planes that work.
	Spec    *clusterfile.Cluster
	Staying []*session.Host
	// DrainLimit is how long a node's pods may take to leave.
	DrainLimit time.Duration
}

// Hosts adds a stage for each removal to a plan. It serves both reset and apply.
func Hosts(ctx context.Context, s *session.Session, p *steps.Plan, removals []plan.Removal, o Options) error {
	for _, removal := range removals {
		p.Summary.AddDestructive(removal.Member.Address, removal.Name())
		if !removal.Reinstalled {
			losses, err := podLosses(ctx, s, removal.Member.Node)
			if err != nil {
				return err
			}
			p.Summary.AddDestructive(removal.Member.Address, losses...)
		}
		p.AddStage(removal.Name(), func(ctx context.Context) error { return removeHost(ctx, s, removal, o) })
	}
	return nil
}

// removeHost forgets a host last, so that a run which dies on the way finds it again.
func removeHost(ctx context.Context, s *session.Session, r plan.Removal, o Options) error {
	node, h := r.Member.Node, o.Hosts[r.Member.Address]
	if err := checkTarget(ctx, s, r, h); err != nil {
		return err
	}
	if !r.Reinstalled {
		if err := drain(ctx, s, node, o.DrainLimit); err != nil {
			return err
		}
	}
	if r.ControlPlane {
		if err := leaveEtcd(ctx, s, r, h, o); err != nil {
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
		if err := Wipe(ctx, s, o.Hosts, plan.Wipe{Address: h.Address, Machine: *r.Wipe}); err != nil {
			return err
		}
	} else if h.Has.Err != nil {
		s.Out.Warn(h.Address + " keeps its files; if it comes back, run yurtadm reset on it")
	}
	return s.EditRecord(ctx, func(stored *state.Record) { stored.ForgetNode(node) })
}

// checkTarget makes sure that the lock is still ours, and that the host to reset is still the planned one.
func checkTarget(ctx context.Context, s *session.Session, r plan.Removal, h *session.Host) error {
	if err := s.CheckLock(ctx); err != nil || r.Wipe == nil {
		return err
	}
	return h.CheckIdentity(ctx, *r.Wipe)
}

func leaveEtcd(ctx context.Context, s *session.Session, r plan.Removal, h *session.Host, o Options) error {
	// The client must not be on that API server when its etcd goes.
	if err := s.FetchKubeconfig(ctx, o.Spec, o.Staying); err != nil || r.Etcd.ID == 0 {
		return err
	}
	if r.Wipe != nil {
		if err := controlplane.CheckRemovable(ctx, s, r.Etcd); err != nil {
			return err
		}
		if err := h.CheckIdentity(ctx, *r.Wipe); err != nil {
			return err
		}
		if err := controlplane.StopServing(ctx, s, h); err != nil {
			return err
		}
	}
	return controlplane.RemoveMember(ctx, s, r.Etcd)
}

// Wipe resets hosts side by side. Before each part it checks that the host is the planned machine.
func Wipe(ctx context.Context, s *session.Session, hosts map[string]*session.Host, wipes ...plan.Wipe) error {
	if err := s.CheckLock(ctx); err != nil {
		return err
	}
	expected := map[*session.Host]state.Fingerprint{}
	on := lists.Map(wipes, func(w plan.Wipe) *session.Host {
		expected[hosts[w.Address]] = w.Machine
		return hosts[w.Address]
	})
	err := steps.Do(ctx, s, lists.Map(wipe.Parts(), func(part wipe.Part) *steps.Step {
		return &steps.Step{
			Name: part.Name, On: on,
			Done: func(ctx context.Context, h *session.Host) (bool, error) { return part.Done(ctx, h.Conn) },
			Do: func(ctx context.Context, h *session.Host) error {
				if err := h.CheckIdentity(ctx, expected[h]); err != nil {
					return err
				}
				return part.Do(ctx, h.Conn)
			},
		}
	})...)
	for _, h := range on {
		s.UnlockHost(h) // Its lock file has gone with the rest.
	}
	return err
}
