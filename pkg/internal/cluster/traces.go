package cluster

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/netip"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// traces are what an earlier run, or another cluster, left on a host.
type traces struct {
	claimed   bool
	etcdData  bool
	etcdStart etcdStart
	caSum     string
	// own is the host's settings file, and cert its kubelet's certificate.
	own  *nodeconfig.Config
	cert *x509.Certificate
	// installed is the release that the host runs, once its kubelet has been set up.
	installed *release.Release
}

// tracesScript prints pairs of a key and a value, each ended by a NUL. No private key leaves the host.
const tracesScript = `pair() { printf '%s\0%s\0' "$1" "$2"; }
[ ! -d "$1" ] || pair claimed ''
etcd() { sed -n "s/^ *- --$1=//p" ` + goodManifests + `/etcd.yaml 2>/dev/null || true; }
data=$(etcd data-dir); [ ! -d "${data:-/var/lib/etcd}/member" ] || pair etcd-data ''
pair etcd-peers "$(etcd initial-cluster)"
pair etcd-state "$(etcd initial-cluster-state)"
[ ! -e "$2" ] || pair ca "$(sha256sum <"$2")"
[ ! -e "$3" ] || pair cert "$(sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$3")"
[ ! -e "$4" ] || pair settings "$(cat "$4")"
[ ! -e "$5" ] || [ ! -e /var/lib/kubelet/kubeadm-flags.env ] || pair release "$(cat "$5")"`

// inspect gathers all that a run needs to know of a host. reached is an address at which it answered.
func (m *machine) inspect(ctx context.Context, reached netip.Addr) error {
	return promptly(ctx, func(ctx context.Context) error { return m.gather(ctx, reached) })
}

func (m *machine) gather(ctx context.Context, reached netip.Addr) (err error) {
	if m.facts, err = host.Gather(ctx, m.conn, namesOf(folders(), func(f folder) string { return f.path })...); err != nil {
		return err
	}
	out, err := host.Output(ctx, m.conn, host.Script(tracesScript,
		claimDir, nodeconfig.CACert, nodeconfig.KubeletCert, nodeconfig.File, release.Current+"/"+release.Manifest))
	if err != nil {
		return err
	}
	m.traces = traces{}
	for words := strings.Split(string(out), "\x00"); len(words) >= 2; words = words[2:] {
		if err := m.note(words[0], words[1]); err != nil {
			return err
		}
	}
	if own := m.own; own != nil {
		m.node, m.edge, m.criSocket = own.Name, own.Edge, own.CRISocket
		if own.Forwarded {
			m.forwarded = own.ControlPlanes
		}
	}
	m.ip = m.pickAddress(reached)
	return nil
}

// pickAddress prefers the address that a host already has in the cluster, and then the one by which the
// user names it, which ssh's configuration may lead to another network.
func (m *machine) pickAddress(reached netip.Addr) netip.Addr {
	var kept netip.Addr
	if m.own != nil {
		kept = m.own.Address
	}
	named, _ := netip.ParseAddr(m.Address)
	address, _ := m.facts.ClusterAddress(kept, named, reached)
	return address
}

// note passes over a certificate or settings that are damaged, since a run writes those anew.
func (t *traces) note(key, value string) error {
	switch key {
	case "claimed":
		t.claimed = true
	case "etcd-data":
		t.etcdData = true
	case "etcd-peers":
		t.etcdStart.peers = value
	case "etcd-state":
		t.etcdStart.joins = value == "existing"
	case "ca":
		t.caSum, _, _ = strings.Cut(value, " ")
	case "cert":
		if certs, err := certutil.ParseCertsPEM([]byte(value)); err == nil {
			t.cert = certs[0]
		}
	case "settings":
		if own, err := nodeconfig.Parse([]byte(value)); err == nil {
			t.own = &own
		}
	case "release":
		installed, err := release.Parse[release.Release]([]byte(value))
		if err != nil {
			return fmt.Errorf("%s: %w", release.Current, err)
		}
		t.installed = &installed
	}
	return nil
}
