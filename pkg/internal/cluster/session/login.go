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
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Environment variables for SSH secrets that are set neither by a flag nor in the Clusterfile.
const (
	passwordEnvVar   = "YURTADM_SSH_PASSWORD"
	passphraseEnvVar = "YURTADM_SSH_PASSPHRASE"
)

// SSHSettings returns this operator's SSH settings for a host. The cluster record stores only the user and port.
func (s *Session) SSHSettings(h clusterfile.Host) clusterfile.SSH {
	if login, joining := s.joiningHostSSH[h.Address]; joining {
		return login
	}
	if s.LocalClusterfile == nil {
		return s.sshFlags.WithDefaults(h.SSH)
	}
	if known := state.FindHost(s.LocalClusterfile, h.Address); known != nil {
		return s.sshFlags.WithDefaults(known.SSH)
	}
	return s.sshFlags.WithDefaults(h.SSH).WithDefaults(s.LocalClusterfile.SSH)
}

// SSHLogin extends SSHSettings with the secrets from the environment and with terminal prompts.
func (s *Session) SSHLogin(h clusterfile.Host) host.Login {
	login := s.SSHSettings(h)
	return host.Login{
		Address: h.Address, Port: login.Port, User: login.User, Key: login.Key, KnownHosts: login.KnownHosts, ConfigFile: login.Config,
		Password:   cmp.Or(string(login.Password), os.Getenv(passwordEnvVar), string(s.fallbackPassword)),
		Passphrase: cmp.Or(string(login.Passphrase), os.Getenv(passphraseEnvVar)),
		Prompter:   s.prompter(),
	}
}

// ResolveSSHTarget resolves a host through the SSH configuration. It ignores an error, because the login reports it.
func (s *Session) ResolveSSHTarget(ctx context.Context, h clusterfile.Host) host.Target {
	// The management API runs this command, and the address may be an alias in an operator's SSH configuration.
	if s.onControlPlane {
		return host.Target{HostName: s.StoredRecord.HostEntry(h.Address).IP.String()}
	}
	target, _ := s.dialer.Resolve(ctx, s.SSHLogin(h))
	target.HostName = cmp.Or(target.HostName, h.Address)
	return target
}

func (s *Session) isBehindJumpHost(ctx context.Context, spec *clusterfile.Cluster) bool {
	return slices.ContainsFunc(state.ControlPlanes(spec), func(h clusterfile.Host) bool { return s.ResolveSSHTarget(ctx, h).Proxied })
}

// dialAPI tunnels through SSH to a control plane that is reachable only through a jump host.
func (s *Session) dialAPI(ctx context.Context, network, address string) (net.Conn, error) {
	if conn, ip := s.findProxiedControlPlane(address); conn != nil {
		return conn.Dial(ctx, netip.AddrPortFrom(ip, nodeconfig.APIServerPort).String())
	}
	return (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext(ctx, network, address)
}

// findProxiedControlPlane returns nil unless the API server at that address is behind a jump host.
func (s *Session) findProxiedControlPlane(apiServer string) (host.Host, netip.Addr) {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	for _, h := range Reachable(ControlPlanes(s.hosts)) {
		if h.SSHTarget.Proxied && apiServerAddress(h.SSHTarget) == apiServer {
			return h.Conn, h.Observed.IP
		}
	}
	return nil, netip.Addr{}
}

// SetSSHSettings overrides the SSH settings for one host.
func (s *Session) SetSSHSettings(address string, login clusterfile.SSH) {
	if s.joiningHostSSH == nil {
		s.joiningHostSSH = map[string]clusterfile.SSH{}
	}
	s.joiningHostSSH[address] = login
}
