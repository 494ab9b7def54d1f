package cluster

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Variables that give the secrets which neither a flag nor the Clusterfile does.
const (
	passwordVariable   = "YURTADM_SSH_PASSWORD"
	passphraseVariable = "YURTADM_SSH_PASSPHRASE"
)

// login returns how this operator logs in to a host. The cluster's record knows only user and port.
func (c *Cluster) login(h clusterfile.Host) clusterfile.SSH {
	if login, joining := c.newcomers[h.Address]; joining {
		return login
	}
	if c.local == nil {
		return c.flags.Or(h.SSH)
	}
	if known := findHost(c.local, h.Address); known != nil {
		return c.flags.Or(known.SSH)
	}
	return c.flags.Or(h.SSH).Or(c.local.SSH)
}

func (c *Cluster) sshLogin(h clusterfile.Host) host.Login {
	login := c.login(h)
	return host.Login{
		Address: h.Address, Port: login.Port, User: login.User, Key: login.Key, KnownHosts: login.KnownHosts, ConfigFile: login.Config,
		Password:   cmp.Or(string(login.Password), os.Getenv(passwordVariable), string(c.spare)),
		Passphrase: cmp.Or(string(login.Passphrase), os.Getenv(passphraseVariable)),
		Prompter:   c.prompter(),
	}
}

// route says where ssh's configuration leads for a host. If that cannot be read, the login will say why.
func (c *Cluster) route(ctx context.Context, h clusterfile.Host) host.Target {
	target, _ := c.dialer.Resolve(ctx, c.sshLogin(h))
	target.HostName = cmp.Or(target.HostName, h.Address)
	return target
}

func (c *Cluster) behindJumpHost(ctx context.Context, spec *clusterfile.Cluster) bool {
	return slices.ContainsFunc(controlPlanes(spec), func(h clusterfile.Host) bool { return c.route(ctx, h).Proxied })
}

// dialAPI goes through SSH to a control plane that SSH itself reaches only through a jump host.
func (c *Cluster) dialAPI(ctx context.Context, network, address string) (net.Conn, error) {
	c.loggingIn.Lock()
	planes := filter(reached(planesOf(c.machines)), func(m *machine) bool { return m.route.Proxied && apiServerAddress(m.route) == address })
	c.loggingIn.Unlock()
	if len(planes) > 0 {
		return planes[0].conn.Dial(ctx, netip.AddrPortFrom(planes[0].ip, nodeconfig.APIServerPort).String())
	}
	return (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext(ctx, network, address)
}
