package cluster

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/controlplane"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// admission checks hosts before a command sets them up.
type admission struct {
	session  *session.Session
	desired  *state.Desired
	observed *state.Observed
	options  state.NodeOptions
	// pinning has the images that this run brings to their pools before nodes join them.
	pinning map[string]*source.Cluster
	// replaces lets a control plane start without etcd data, since the run will give it some.
	replaces bool
	// freedNames are of nodes that the run removes first.
	freedNames []string
}

// admit runs preflight, and if all hosts are fit gives them members in the desired record. planes are
// the control planes that they must reach. It returns warnings.
func (a admission) admit(ctx context.Context, hosts, planes []*session.Host) ([]string, error) {
	s, record := a.session, a.desired.Record
	if err := (provision.Builder{Session: s, Desired: a.desired}).Equip(ctx, hosts, a.options, a.pinning); err != nil {
		return nil, err
	}
	if err := controlplane.FindEtcdData(ctx, record.Spec, hosts); err != nil {
		return nil, err
	}
	check := plan.Preflight{
		Record: record, CACertHash: s.Cluster.CACertHash, Ignore: a.options.Ignore,
		Bootstrapping: a.observed.Record == nil && !a.replaces, ReplacesControlPlanes: a.replaces,
		Nodes:   sets.KeySet(a.observed.Nodes).Delete(a.freedNames...),
		Blocked: provision.FindBlocked(ctx, hosts, planes, record.Spec.ControlPlaneEndpoint != ""),
	}
	if a.observed.Record != nil {
		plan.ForgetDeletedNodes(record, session.States(session.Reached(hosts)), check.Nodes)
	}
	if err := check.Check(session.States(hosts)); err != nil {
		return nil, err
	}
	plan.AddMembers(record, session.States(hosts))
	a.desired.Shared = record.Share(a.desired.Image)
	for _, h := range session.ControlPlanes(hosts) {
		if h.Want.EtcdStart.Peers == "" {
			h.Want.EtcdStart = state.EtcdStart{Peers: etcd.InitialCluster(record.EtcdMembers()), Joins: a.observed.Record != nil}
		}
	}
	return slices.Concat(check.Ignored, plan.Adaptations(session.States(hosts)), plan.AddressConflicts(session.States(hosts), a.desired.Shared.Cluster)), nil
}

// admitNew is admit for init and join, which replace nothing. It returns the hosts without the members
// that are offline.
func admitNew(ctx context.Context, s *session.Session, desired *state.Desired, hosts, planes []*session.Host, options state.NodeOptions) ([]*session.Host, error) {
	observed, err := s.Observe(ctx, hosts)
	if err != nil {
		return nil, err
	}
	hosts = lists.Filter(hosts, func(h *session.Host) bool {
		known := desired.Record.Member(h.Address)
		offline := h.Unreachable() && known != nil && observed.Nodes[known.Node].Joined && desired.Record.HostOf(known.Node).Pool == h.Pool
		if offline {
			s.WarnSkipped(h)
		}
		return !offline
	})
	warnings, err := admission{session: s, desired: desired, observed: observed, options: options, pinning: desired.Pinned}.admit(ctx, hosts, planes)
	warn(s, warnings)
	return hosts, err
}

func readKeys(ctx context.Context, s *session.Session, desired *state.Desired, planes []*session.Host) (err error) {
	if desired.PKI, err = s.ReadKeys(ctx, planes); err == nil {
		desired.CACert = desired.PKI.CA.Public
	}
	return err
}

func warn(s *session.Session, warnings []string) {
	for _, warning := range warnings {
		s.Out.Warn(warning)
	}
}

// byAddress indexes hosts. Of two with one address, the later counts.
func byAddress(hosts []*session.Host) map[string]*session.Host {
	index := map[string]*session.Host{}
	for _, h := range hosts {
		index[h.Address] = h
	}
	return index
}
