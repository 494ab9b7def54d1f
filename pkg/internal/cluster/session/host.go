package session

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ParallelHosts is how many hosts are worked on at once.
const ParallelHosts = 64

// Host is a host with its connection, which is nil if Has.Err is set.
type Host struct {
	state.Host
	Route host.Target
	Conn  host.Host
}

// Reached returns the hosts that we could log in to.
func Reached(hosts []*Host) []*Host {
	return lists.Filter(hosts, func(h *Host) bool { return h.Has.Err == nil })
}

// ControlPlanes returns the hosts that the spec calls so.
func ControlPlanes(hosts []*Host) []*Host {
	return lists.Filter(hosts, func(h *Host) bool { return h.ControlPlane })
}

// States returns hosts without their connections, for the planner.
func States(hosts []*Host) []*state.Host {
	return lists.Map(hosts, func(h *Host) *state.Host { return &h.Host })
}

// Installed returns those of some hosts that are set up as control planes of this cluster. One that
// was reinstalled, or is another machine by now, has neither the keys nor the image store.
func (s *Session) Installed(planes []*Host) []*Host {
	return lists.Filter(planes, func(h *Host) bool {
		return h.Has.BelongsTo(s.Cluster.CACertHash) && (h.Has.Config == nil || h.Has.Config.ServeStore)
	})
}

// LogInControlPlanes logs in to a spec's control planes, and refuses them if they are another cluster's.
func (s *Session) LogInControlPlanes(ctx context.Context, spec *clusterfile.Cluster) ([]*Host, error) {
	planes := s.LogIn(ctx, state.ControlPlanes(spec))
	found, err := state.IdentifyCluster(s.Cluster, States(planes))
	if err == nil && found != s.Cluster {
		s.Cluster = found
	}
	return planes, err
}

// LogIn returns a Host for each of a spec's. It tries each once for the whole command.
func (s *Session) LogIn(ctx context.Context, listed []clusterfile.Host) []*Host {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	// An old file may call a host a control plane that is a node by now.
	type key struct {
		address      string
		controlPlane bool
	}
	tried := map[key]*Host{}
	for _, h := range s.hosts {
		tried[key{h.Address, h.ControlPlane}] = h
	}
	var group errgroup.Group
	group.SetLimit(ParallelHosts)
	hosts := make([]*Host, len(listed))
	for i, spec := range listed {
		k := key{spec.Address, spec.ControlPlane}
		if hosts[i] = tried[k]; hosts[i] != nil {
			continue
		}
		h := &Host{Host: state.Host{Host: spec}}
		hosts[i], tried[k], s.hosts = h, h, append(s.hosts, h)
		s.closers = append(s.closers, h.close)
		group.Go(func() error {
			h.Route = s.Route(ctx, spec)
			if err := s.connect(ctx, h, s.SSHLogin(spec)); err != nil {
				h.Has = state.ObservedHost{Err: err}
			}
			return nil
		})
	}
	_ = group.Wait()
	return hosts
}

func (s *Session) connect(ctx context.Context, h *Host, login host.Login) error {
	end := s.Out.Detail(h.Address, "log in")
	conn, answered, err := s.dialer.Dial(ctx, login)
	if end(err); err != nil {
		return err
	}
	h.Conn = loggedHost{conn, h.Address, s.Out}
	return h.inspect(ctx, answered)
}

// LocalHost returns the machine that the command runs on. from is an address of it that the cluster
// can reach, if one is known.
func (s *Session) LocalHost(ctx context.Context, from netip.Addr) (*Host, error) {
	const address = "this host"
	h := &Host{Host: state.Host{Host: clusterfile.Host{Address: address}}, Conn: loggedHost{host.Local(), address, s.Out}}
	return h, h.inspect(ctx, from)
}

// Reinspect observes the hosts that we are logged in to again.
func (s *Session) Reinspect(ctx context.Context) {
	var group errgroup.Group
	group.SetLimit(ParallelHosts)
	for _, h := range Reached(s.loggedIn()) {
		group.Go(func() error {
			if err := h.inspect(ctx, h.Has.IP); err != nil {
				h.Has = state.ObservedHost{Err: err}
			}
			return nil
		})
	}
	_ = group.Wait()
}

// RetryUnreachable has the next LogIn try the hosts again that did not answer. A refused login is not
// tried again, as that would lock the account or ask for a password each time.
func (s *Session) RetryUnreachable() {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	s.hosts = lists.Filter(s.hosts, func(h *Host) bool { return h.Has.Err == nil || h.Conn == nil && !h.Unreachable() })
}

func (s *Session) loggedIn() []*Host {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	return slices.Clone(s.hosts)
}

func (h *Host) close() {
	if h.Conn != nil {
		h.Conn.Close()
	}
}

// WarnSkipped names those of the hosts that we could not log in to.
func (s *Session) WarnSkipped(hosts ...*Host) {
	for _, h := range hosts {
		if h.Has.Err != nil {
			s.Out.Warn(fmt.Sprintf("%s is skipped: %s", h.Address, failure.FirstLine(h.Has.Err)))
		}
	}
}

// LoginProblems says why we could not log in to some of the hosts.
func LoginProblems(hosts []*Host) []failure.Problem {
	var problems []failure.Problem
	for _, h := range hosts {
		if h.Has.Err != nil {
			problems = append(problems, failure.Problem{Where: h.Address, Text: h.Has.Err.Error()})
		}
	}
	return problems
}

// NoControlPlane is the error for when none could be logged in to.
func NoControlPlane(tried []*Host) error {
	return &failure.List{Headline: "No control plane can be reached.", Problems: LoginProblems(tried)}
}

// InstalledControlPlanes returns the control planes that answer and are set up. It needs no API.
func (s *Session) InstalledControlPlanes(ctx context.Context) ([]*Host, error) {
	spec, err := s.Spec()
	if err != nil {
		return nil, err
	}
	all, err := s.LogInControlPlanes(ctx, spec)
	if err != nil {
		return nil, err
	}
	planes := lists.Filter(s.Installed(all), func(h *Host) bool { return h.Has.Release != nil })
	if len(planes) == 0 {
		return nil, NoControlPlane(all)
	}
	s.WarnSkipped(all...)
	return planes, nil
}
