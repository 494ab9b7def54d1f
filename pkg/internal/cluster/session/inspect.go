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

// installStateScript prints pairs of a key and a value, each ended by a NUL. No private key leaves the host.
const installStateScript = `pair() { printf '%s\0%s\0' "$1" "$2"; }
file() { [ ! -e "$2" ] || pair "$1" "$(cat "$2")"; }
etcd() { sed -n "s/^ *- --$1=//p" ` + state.GoodManifests + `/etcd.yaml ` + state.ManifestsDir + `/etcd.yaml 2>/dev/null | sed -n 1p || true; }
! ` + nodeconfig.IsInstalled + ` || pair managed ''
pair machine-id "$(cat /etc/machine-id 2>/dev/null || true)"
file identity ` + state.IdentityFile + `
file ca ` + nodeconfig.CACert + `
file settings ` + nodeconfig.File + `
pair cluster "$(sed -n 's/^current-context: kubernetes-admin@//p' ` + state.AdminKubeconfig + ` 2>/dev/null || true)"
data=$(etcd data-dir); [ ! -d "${data:-/var/lib/etcd}/member" ] || pair etcd-data ''
pair etcd-peers "$(etcd initial-cluster)"
pair etcd-state "$(etcd initial-cluster-state)"
[ ! -e "$1" ] || pair cert "$(sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$1")"
[ ! -e /var/lib/kubelet/kubeadm-flags.env ] || file release "$2"`

// inspect gathers all that a command needs to know of a host. reached is an address at which it answered.
func (h *Host) inspect(ctx context.Context, reached netip.Addr) error {
	return ReadWithTimeout(ctx, func(ctx context.Context) error {
		facts, err := host.Gather(ctx, h.Conn, lists.Map(state.Folders(), func(f state.Folder) string { return f.Path })...)
		if err != nil {
			return err
		}
		found := state.Host{Host: h.Host.Host, Has: state.ObservedHost{Facts: facts}}
		if err := readInstallState(ctx, h.Conn, &found); err != nil {
			return err
		}
		if own := found.Has.Config; own != nil {
			found.Want.Name, found.Want.Edge, found.Want.CRISocket = own.Name, own.Edge, own.CRISocket
			if own.Forwarded {
				found.Want.Forwarded = own.ControlPlanes
			}
		}
		found.Has.IP = pickIP(&found, reached)
		found.Want.Name, found.Want.ID = cmp.Or(found.Want.Name, found.Has.Identity.Node), cmp.Or(found.Has.Identity.ID, rand.Text())
		h.Host = found
		return nil
	})
}

// pickIP prefers the address that a host already has in the cluster, and then the one by which the
// user names it, which ssh's configuration may lead to another network.
func pickIP(h *state.Host, reached netip.Addr) netip.Addr {
	var kept netip.Addr
	if h.Has.Config != nil {
		kept = h.Has.Config.Address
	}
	named, _ := netip.ParseAddr(h.Address)
	address, _ := h.Has.Facts.ClusterAddress(kept, named, reached)
	return address
}

// CheckIdentity fails unless the connection leads to the expected machine now. After a dropped link
// it may lead to another that has taken over the address.
func (h *Host) CheckIdentity(ctx context.Context, expected state.Fingerprint) error {
	found := state.Host{Has: state.ObservedHost{Facts: &host.Facts{}}}
	if err := readInstallState(ctx, h.Conn, &found); err != nil {
		return err
	}
	if !expected.Matches(found.Has.Fingerprint()) {
		return fmt.Errorf("%s is no longer the machine that the plan was made for, so it was left alone\nrun the command again for a new plan", h.Address)
	}
	return nil
}

func readInstallState(ctx context.Context, conn host.Host, h *state.Host) error {
	out, err := host.Output(ctx, conn, host.Script(installStateScript, nodeconfig.KubeletCert, release.Current+"/"+release.Manifest))
	for words := strings.Split(string(out), "\x00"); len(words) >= 2 && err == nil; words = words[2:] {
		err = setInstallState(h, words[0], words[1])
	}
	return err
}

// setInstallState passes over a certificate or settings that are damaged, since a run writes those anew.
func setInstallState(h *state.Host, key, value string) (err error) {
	switch key {
	case "managed":
		h.Has.Managed = true
	case "machine-id":
		h.Has.Facts.MachineID = strings.TrimSpace(value)
	case "identity":
		h.Has.Identity, err = state.ParseIdentity([]byte(value))
	case "ca":
		if h.Has.CACertHash, err = state.HashCACert([]byte(value)); err != nil && h.Has.Identity.ID == "" {
			h.Has.CACertHash = "unreadable" // With nothing else to go by, it counts as another cluster's.
		}
		return nil
	case "cluster":
		h.Has.ClusterName = value
	case "etcd-data":
		h.Has.EtcdData = true
	case "etcd-peers":
		h.Want.EtcdStart.Peers = value
	case "etcd-state":
		h.Want.EtcdStart.Joins = value == "existing"
	case "cert":
		if certs, err := certutil.ParseCertsPEM([]byte(value)); err == nil {
			h.Has.KubeletCert = certs[0]
		}
	case "settings":
		if own, err := nodeconfig.Parse([]byte(value)); err == nil {
			h.Has.Config = &own
		}
	case "release":
		installed, err := release.Parse[release.Release]([]byte(value))
		if err != nil {
			return fmt.Errorf("%s: %w", release.Current, err)
		}
		h.Has.Release = &installed
	}
	return err
}
