package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ParallelHosts is the maximum number of hosts that are processed concurrently.
const ParallelHosts = 64

// Host is a host with its connection, which is nil if Observed.Err is set.
type Host struct {
	state.Host
	SSHTarget host.Target
	Conn      host.Host
	// OpenPeerURL reads a URL of another node, with this host's certificate. It is set only if yurtadm runs on this host.
	OpenPeerURL func(ctx context.Context, url string, maxSize int64) (io.ReadCloser, error)
}

// Reachable returns the hosts where the login succeeded.
func Reachable(hosts []*Host) []*Host {
	return lists.Filter(hosts, func(h *Host) bool { return h.Observed.Err == nil })
}

// ControlPlanes returns the hosts that have the control plane role in the spec.
func ControlPlanes(hosts []*Host) []*Host {
	return lists.Filter(hosts, func(h *Host) bool { return h.ControlPlane })
}

// HostStates returns hosts without their connections, for the planner.
func HostStates(hosts []*Host) []*state.Host {
	return lists.Map(hosts, func(h *Host) *state.Host { return &h.Host })
}

// FilterInstalledControlPlanes returns the hosts that are installed as control planes of this cluster. A host that was
// reinstalled or replaced has neither the keys nor the image store. Only control planes have ServesImageStore set.
func (s *Session) FilterInstalledControlPlanes(controlPlanes []*Host) []*Host {
	return lists.Filter(controlPlanes, func(h *Host) bool {
		return h.Observed.BelongsTo(s.Cluster.CACertHash) && (h.Observed.Config == nil || h.Observed.Config.ServesImageStore)
	})
}

// LogInControlPlanes logs in to a spec's control planes, and fails if they belong to another cluster.
func (s *Session) LogInControlPlanes(ctx context.Context, spec *clusterfile.Cluster) ([]*Host, error) {
	controlPlanes := s.LogIn(ctx, state.ControlPlanes(spec))
	found, err := state.IdentifyCluster(s.Cluster, HostStates(controlPlanes))
	if err == nil && found != s.Cluster {
		s.Cluster = found
	}
	return controlPlanes, err
}

// LogIn returns a Host for each listed host. It attempts each login only once per command.
func (s *Session) LogIn(ctx context.Context, listed []clusterfile.Host) []*Host {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	// An outdated Clusterfile may list a host as a control plane that is now a node.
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
			h.SSHTarget = s.ResolveSSHTarget(ctx, spec)
			if err := s.connect(ctx, h, s.SSHLogin(spec)); err != nil {
				h.Observed = state.ObservedHost{Err: err}
			}
			return nil
		})
	}
	_ = group.Wait()
	return hosts
}

func (s *Session) connect(ctx context.Context, h *Host, login host.Login) error {
	if s.onControlPlane {
		return errors.New("the management API does not log in to hosts")
	}
	end := s.Out.StartDebugLog(h.Address, "log in")
	conn, remoteIP, err := s.dialer.Dial(ctx, login)
	if end(err); err != nil {
		return err
	}
	h.Conn = loggingHost{conn, h.Address, s.Out}
	return h.inspect(ctx, remoteIP)
}

// LocalHost returns the machine that the command runs on. from is a local address that the cluster can reach,
// if one is known.
func (s *Session) LocalHost(ctx context.Context, from netip.Addr) (*Host, error) {
	const address = "this host"
	h := &Host{Host: state.Host{Host: clusterfile.Host{Address: address}}, Conn: loggingHost{host.Local(), address, s.Out}}
	return h, h.inspect(ctx, from)
}

// Reinspect refreshes the observed state of all connected hosts.
func (s *Session) Reinspect(ctx context.Context) {
	var group errgroup.Group
	group.SetLimit(ParallelHosts)
	for _, h := range Reachable(s.attemptedHosts()) {
		group.Go(func() error {
			inspected := *h
			if err := inspected.inspect(ctx, h.Observed.IP); err != nil {
				inspected.Observed = state.ObservedHost{Err: err}
			}
			s.hostsMu.Lock() // A watch may reconnect through this host meanwhile.
			defer s.hostsMu.Unlock()
			h.Host = inspected.Host
			return nil
		})
	}
	_ = group.Wait()
}

// RetryUnreachable makes the next LogIn retry the unreachable hosts. A rejected login is not retried, because
// that would lock the account or prompt for a password each time.
func (s *Session) RetryUnreachable() {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	s.hosts = lists.Filter(s.hosts, func(h *Host) bool { return h.Observed.Err == nil || h.Conn == nil && !h.IsUnreachable() })
}

func (s *Session) attemptedHosts() []*Host {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	return slices.Clone(s.hosts)
}

func (h *Host) close() {
	if h.Conn != nil {
		h.Conn.Close()
	}
}

// WarnSkipped prints a warning for each host where the login failed.
func (s *Session) WarnSkipped(hosts ...*Host) {
	for _, h := range hosts {
		if h.Observed.Err != nil {
			s.Out.Warn(fmt.Sprintf("%s is skipped: %s", h.Address, failure.FirstLine(h.Observed.Err)))
		}
	}
}

// LoginProblems returns the cause of each failed login.
func LoginProblems(hosts []*Host) []failure.Problem {
	var problems []failure.Problem
	for _, h := range hosts {
		if h.Observed.Err != nil {
			problems = append(problems, failure.Problem{Where: h.Address, Text: h.Observed.Err.Error()})
		}
	}
	return problems
}

// NewNoControlPlaneError returns the error for when the login failed on every control plane.
func NewNoControlPlaneError(tried []*Host) error {
	return &failure.List{Headline: "No control plane is reachable.", Problems: LoginProblems(tried)}
}

// InstalledControlPlanes returns the reachable, installed control planes. It does not need the API server.
func (s *Session) InstalledControlPlanes(ctx context.Context) ([]*Host, error) {
	spec, err := s.Spec()
	if err != nil {
		return nil, err
	}
	all, err := s.LogInControlPlanes(ctx, spec)
	if err != nil {
		return nil, err
	}
	controlPlanes := lists.Filter(s.FilterInstalledControlPlanes(all), func(h *Host) bool { return h.Observed.Release != nil })
	if len(controlPlanes) == 0 {
		return nil, NewNoControlPlaneError(all)
	}
	s.WarnSkipped(all...)
	return controlPlanes, nil
}
