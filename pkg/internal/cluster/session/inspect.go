package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// installStateScript prints what is installed on a host, as pairs of a key and a value, each terminated by a NUL.
// The key "managed" means that yurtadm has started to set up the host. No private key leaves the host.
// $1 is the kubelet's client certificate, and $2 the file that describes the host's current release.
const installStateScript = `pair() { printf '%s\0%s\0' "$1" "$2"; }
file() { [ ! -e "$2" ] || pair "$1" "$(cat "$2")"; }
etcd() { sed -n "s/^ *- --$1=//p" ` + state.LastGoodManifestsDir + `/etcd.yaml ` + state.ManifestsDir + `/etcd.yaml 2>/dev/null | sed -n 1p || true; }
! ` + nodeconfig.IsInstalledShellTest + ` || pair managed ''
pair machine-id "$(cat /etc/machine-id 2>/dev/null || true)"
file identity ` + state.IdentityFile + `
file ca ` + nodeconfig.CACert + `
file settings ` + nodeconfig.SettingsFile + `
pair cluster "$(sed -n 's/^current-context: kubernetes-admin@//p' ` + state.AdminKubeconfig + ` 2>/dev/null || true)"
data=$(etcd data-dir); [ ! -d "${data:-/var/lib/etcd}/member" ] || pair etcd-data ''
pair etcd-peers "$(etcd initial-cluster)"
pair etcd-state "$(etcd initial-cluster-state)"
[ ! -e "$1" ] || pair cert "$(sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$1")"
[ ! -e /var/lib/kubelet/kubeadm-flags.env ] || file release "$2"`

// inspect gathers all facts that a command needs about a host. connectedIP is an address at which it was reached.
func (h *Host) inspect(ctx context.Context, connectedIP netip.Addr) error {
	return ReadWithTimeout(ctx, func(ctx context.Context) error {
		facts, err := host.GatherFacts(ctx, h.Conn, lists.Map(state.RequiredDirs(), func(f state.RequiredDir) string { return f.Path })...)
		if err != nil {
			return err
		}
		found := state.Host{Host: h.Host.Host, Observed: state.ObservedHost{Facts: facts}}
		if err := readInstallState(ctx, h.Conn, &found); err != nil {
			return err
		}
		if !found.Observed.Managed {
			const rootDir = "/"
			if found.Observed.Leftovers, err = host.FindLeftovers(ctx, h.Conn, rootDir); err != nil {
				return err
			}
		}
		if config := found.Observed.Config; config != nil {
			found.Desired.Name, found.Desired.Edge, found.Desired.CRISocket = config.Name, config.Edge, config.CRISocket
			if config.Forwarded { // The host reaches the control planes through forwarded ports (NAT).
				found.Desired.ForwardedEndpoints = config.ControlPlanes
			}
		}
		found.Observed.IP = selectNodeIP(&found, connectedIP)
		found.Desired.Name, found.Desired.ID = cmp.Or(found.Desired.Name, found.Observed.Identity.Node), cmp.Or(found.Observed.Identity.ID, rand.Text())
		h.Host = found
		return nil
	})
}

// selectNodeIP prefers the address that a host already has in the cluster, and then the one that the user listed.
// The SSH configuration may map the listed address to another network.
func selectNodeIP(h *state.Host, connectedIP netip.Addr) netip.Addr {
	var configured netip.Addr
	if h.Observed.Config != nil {
		configured = h.Observed.Config.Address
	}
	listed, _ := netip.ParseAddr(h.Address)
	address, _ := h.Observed.Facts.ClusterAddress(configured, listed, connectedIP)
	return address
}

// CheckIdentity verifies that the connection still goes to the expected machine. After a reconnect, another
// machine may have the address.
func (h *Host) CheckIdentity(ctx context.Context, expected state.Fingerprint) error {
	found := state.Host{Observed: state.ObservedHost{Facts: &host.Facts{}}}
	if err := readInstallState(ctx, h.Conn, &found); err != nil {
		return err
	}
	if !expected.Matches(found.Observed.Fingerprint()) {
		return fmt.Errorf("%s is no longer the machine that the plan was made for, so it was skipped\nrun the command again to make a new plan", h.Address)
	}
	return nil
}

func readInstallState(ctx context.Context, conn host.Host, h *state.Host) error {
	out, err := host.Output(ctx, conn, host.Script(installStateScript, nodeconfig.KubeletCert, release.CurrentLink+"/"+release.ManifestFile))
	for fields := strings.Split(string(out), "\x00"); len(fields) >= 2 && err == nil; fields = fields[2:] {
		err = setInstallState(h, fields[0], fields[1])
	}
	return err
}

// setInstallState ignores an invalid certificate or configuration file, because a run rewrites those.
func setInstallState(h *state.Host, key, value string) (err error) {
	switch key {
	case "managed":
		h.Observed.Managed = true
	case "machine-id":
		h.Observed.Facts.MachineID = strings.TrimSpace(value)
	case "identity":
		h.Observed.Identity, err = state.ParseIdentity([]byte(value))
	case "ca":
		if h.Observed.CACertHash, err = state.HashCACert([]byte(value)); err != nil && h.Observed.Identity.ID == "" {
			h.Observed.CACertHash = "unreadable" // Without an identity file, the host is treated as part of another cluster.
		}
		return nil
	case "cluster":
		h.Observed.ClusterName = value
	case "etcd-data":
		h.Observed.HasEtcdData = true
	case "etcd-peers":
		h.Desired.EtcdBootstrap.InitialCluster = value
	case "etcd-state":
		h.Desired.EtcdBootstrap.JoinExisting = value == "existing"
	case "cert":
		if certs, err := certutil.ParseCertsPEM([]byte(value)); err == nil {
			h.Observed.KubeletCert = certs[0]
		}
	case "settings":
		if config, err := nodeconfig.Parse([]byte(value)); err == nil {
			h.Observed.Config = &config
		}
	case "release":
		installed, err := release.Parse[release.Release]([]byte(value))
		if err != nil {
			return fmt.Errorf("%s: %w", release.CurrentLink, err)
		}
		h.Observed.Release = &installed
	}
	return err
}
