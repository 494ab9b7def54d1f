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

// hostPreflight checks hosts before a command sets them up.
type hostPreflight struct {
	session  *session.Session
	desired  *state.Desired
	observed *state.Observed
	options  state.NodeOptions
	// newPinnedImages holds the images that this run pins pools to before nodes join them.
	newPinnedImages map[string]*source.ClusterImage
	// allowMissingEtcdData is set by apply and restore, which give a control plane new etcd data if it has none.
	allowMissingEtcdData bool
	// freedNodeNames are the names of nodes that the run removes first.
	freedNodeNames []string
}

// run runs the preflight checks and returns warnings. If all hosts pass, it adds their entries to the desired
// record. The hosts must be able to reach controlPlanes.
func (p hostPreflight) run(ctx context.Context, hosts, controlPlanes []*session.Host) ([]string, error) {
	s, record := p.session, p.desired.Record
	if err := (provision.Builder{Session: s, Desired: p.desired}).ResolveDesiredHosts(ctx, hosts, p.options, p.newPinnedImages); err != nil {
		return nil, err
	}
	if err := controlplane.FindEtcdData(ctx, record.Spec, hosts); err != nil {
		return nil, err
	}
	check := plan.Preflight{
		Record: record, CACertHash: s.Cluster.CACertHash, IgnoredChecks: p.options.IgnoredChecks, CustomPodNetwork: state.HasCustomPodNetwork(p.desired.Image),
		Bootstrapping: p.observed.Record == nil && !p.allowMissingEtcdData, AllowMissingEtcdData: p.allowMissingEtcdData,
		Nodes:        sets.KeySet(p.observed.Nodes).Delete(p.freedNodeNames...),
		BlockedPorts: provision.FindBlockedPorts(ctx, hosts, controlPlanes, record.Spec.ControlPlaneEndpoint != ""),
	}
	if p.observed.Record != nil {
		plan.RemoveReplacedHosts(record, session.HostStates(session.Reachable(hosts)), check.Nodes)
	}
	if err := check.Check(session.HostStates(hosts)); err != nil {
		return nil, err
	}
	plan.AddHostEntries(record, session.HostStates(hosts))
	p.desired.SharedNodeConfig = record.SharedNodeConfig(p.desired.Image)
	for _, h := range session.ControlPlanes(hosts) {
		if h.Desired.EtcdBootstrap.InitialCluster == "" {
			h.Desired.EtcdBootstrap = state.EtcdBootstrap{InitialCluster: etcd.InitialCluster(record.EtcdMembers()), JoinExisting: p.observed.Record != nil}
		}
	}
	return slices.Concat(check.IgnoredCheckFailures, check.LeftoverWarnings(session.HostStates(hosts)), plan.HostWarnings(session.HostStates(hosts)),
		plan.AddressConflictWarnings(session.HostStates(hosts), p.desired.SharedNodeConfig.Cluster)), nil
}

// preflightNewHosts runs preflight for init and join, which replace nothing. It returns the hosts without those
// that have already joined and are offline.
func preflightNewHosts(ctx context.Context, s *session.Session, desired *state.Desired, hosts, controlPlanes []*session.Host, options state.NodeOptions) ([]*session.Host, error) {
	observed, err := s.Observe(ctx, hosts)
	if err != nil {
		return nil, err
	}
	hosts = lists.Filter(hosts, func(h *session.Host) bool {
		entry := desired.Record.HostEntry(h.Address)
		offline := h.IsUnreachable() && entry != nil && observed.Nodes[entry.Node].Joined && desired.Record.HostOf(entry.Node).Pool == h.Pool
		if offline {
			s.WarnSkipped(h)
		}
		return !offline
	})
	warnings, err := hostPreflight{session: s, desired: desired, observed: observed, options: options, newPinnedImages: desired.PinnedImages}.run(ctx, hosts, controlPlanes)
	printWarnings(s, warnings)
	return hosts, err
}

func readPKI(ctx context.Context, s *session.Session, desired *state.Desired, controlPlanes []*session.Host) (err error) {
	if desired.PKI, err = s.ReadSharedKeys(ctx, controlPlanes); err == nil {
		desired.CACert = desired.PKI.CA.Public
	}
	return err
}

func printWarnings(s *session.Session, warnings []string) {
	for _, warning := range warnings {
		s.Out.Warn(warning)
	}
}

// byAddress indexes hosts by address. If two have the same address, the later one is used.
func byAddress(hosts []*session.Host) map[string]*session.Host {
	index := map[string]*session.Host{}
	for _, h := range hosts {
		index[h.Address] = h
	}
	return index
}
