package session

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Variables that give the secrets which neither a flag nor the Clusterfile does.
const (
	passwordVariable   = "YURTADM_SSH_PASSWORD"
	passphraseVariable = "YURTADM_SSH_PASSPHRASE"
)

// Login returns how this operator logs in to a host. The cluster's record knows only user and port.
func (s *Session) Login(h clusterfile.Host) clusterfile.SSH {
	if login, joining := s.logins[h.Address]; joining {
		return login
	}
	if s.Local == nil {
		return s.flags.Or(h.SSH)
	}
	if known := state.FindHost(s.Local, h.Address); known != nil {
		return s.flags.Or(known.SSH)
	}
	return s.flags.Or(h.SSH).Or(s.Local.SSH)
}

// SSHLogin adds the secrets from the environment, and the terminal, to Login.
func (s *Session) SSHLogin(h clusterfile.Host) host.Login {
	login := s.Login(h)
	return host.Login{
		Address: h.Address, Port: login.Port, User: login.User, Key: login.Key, KnownHosts: login.KnownHosts, ConfigFile: login.Config,
		Password:   cmp.Or(string(login.Password), os.Getenv(passwordVariable), string(s.spare)),
		Passphrase: cmp.Or(string(login.Passphrase), os.Getenv(passphraseVariable)),
		Prompter:   s.prompter(),
	}
}

// Route says where ssh's configuration leads for a host. If that cannot be read, the login will say why.
func (s *Session) Route(ctx context.Context, h clusterfile.Host) host.Target {
	target, _ := s.dialer.Resolve(ctx, s.SSHLogin(h))
	target.HostName = cmp.Or(target.HostName, h.Address)
	return target
}

func (s *Session) behindJumpHost(ctx context.Context, spec *clusterfile.Cluster) bool {
	return slices.ContainsFunc(state.ControlPlanes(spec), func(h clusterfile.Host) bool { return s.Route(ctx, h).Proxied })
}

// dialAPI goes through SSH to a control plane that SSH itself reaches only through a jump host.
func (s *Session) dialAPI(ctx context.Context, network, address string) (net.Conn, error) {
	planes := lists.Filter(Reached(ControlPlanes(s.loggedIn())), func(h *Host) bool { return h.Route.Proxied && apiServerAddress(h.Route) == address })
	if len(planes) > 0 {
		return planes[0].Conn.Dial(ctx, netip.AddrPortFrom(planes[0].Has.IP, nodeconfig.APIServerPort).String())
	}
	return (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext(ctx, network, address)
}

// SetLogin gives one host a login of its own.
func (s *Session) SetLogin(address string, login clusterfile.SSH) {
	if s.logins == nil {
		s.logins = map[string]clusterfile.SSH{}
	}
	s.logins[address] = login
}
