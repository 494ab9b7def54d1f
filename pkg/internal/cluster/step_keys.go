package cluster

import (
	"context"
	"fmt"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// withKeys returns the first control plane that has a cluster's keys, or nil.
func withKeys(planes []*machine) *machine {
	for _, m := range planes {
		if m.caSum != "" && m.claimed {
			return m
		}
	}
	return nil
}

// sharedKeys reads the keys from a control plane that has them, or makes new ones.
func sharedKeys(ctx context.Context, planes []*machine) (*pki.Shared, error) {
	plane := withKeys(planes)
	if plane == nil {
		return pki.New()
	}
	shared := &pki.Shared{}
	for _, file := range shared.Files() {
		var err error
		if *file.Data, err = host.ReadFile(ctx, plane.conn, file.Path); err != nil {
			return nil, fmt.Errorf("%s: %w", plane.Address, err)
		}
	}
	return shared, nil
}

func (r *run) shareKeys(planes []*machine) *step {
	return writeFiles("share keys", planes, func(*machine) *fileSet {
		var set fileSet
		for _, file := range r.pki.Files() {
			set.add(file.Path, file.Mode, *file.Data, nil)
		}
		return &set
	})
}

// issueKubeletCertificate signs with the CA itself. That spares a control plane the wait for an API
// that it starts itself, and needs no token that could be left behind.
func (r *run) issueKubeletCertificate(on []*machine) *step {
	return &step{
		Name: "issue the kubelet's certificate", On: on,
		Done: func(_ context.Context, m *machine) (bool, error) {
			return m.cert != nil && time.Now().Before(m.cert.NotAfter) && !r.removed.Refuses(m.name(), nodeconfig.CredentialID(m.cert.Raw)), nil
		},
		Do: func(ctx context.Context, m *machine) error {
			issued, err := r.pki.KubeletCertificate(m.name())
			if err != nil {
				return err
			}
			certs, err := certutil.ParseCertsPEM(issued)
			if err != nil {
				return err
			}
			m.cert = certs[0]
			if _, listed := r.removed[m.name()]; listed {
				if err := r.editRemoved(ctx, func(removed nodeconfig.Removed) {
					removed[m.name()] = ""
					removed.Allow(m.name(), nodeconfig.CredentialID(m.cert.Raw))
				}); err != nil {
					return err
				}
			}
			return installKubeletCertificate(ctx, m, issued)
		},
	}
}

// installKubeletCertificate also stops the programs that would go on with an old certificate, or
// with what they cached in an earlier life of the node. Later steps start them.
func installKubeletCertificate(ctx context.Context, m *machine, certAndKey []byte) error {
	const (
		first = "/var/lib/kubelet/pki/kubelet-client-first.pem"
		stop  = `for unit in kubelet yurthub konnectivity-agent; do ! systemctl -q is-enabled $unit 2>/dev/null || systemctl stop $unit; done
rm -rf /var/lib/yurthub/cache`
	)
	kubeconfig, err := nodeKubeconfig(nodeconfig.CACert, kubeletUser())
	if err != nil {
		return err
	}
	if m.claimed {
		if err := m.conn.Run(ctx, host.Script(stop)); err != nil {
			return err
		}
	}
	if err := host.Sync(ctx, m.conn, host.NewFile(nodeconfig.KubeletKubeconfig, 0o600, kubeconfig), host.NewFile(first, 0o600, certAndKey)); err != nil {
		return err
	}
	// The kubelet renews only a certificate that it finds behind a link.
	return m.conn.Run(ctx, host.Script(`ln -sf "$1" "$2"; sync "${2%/*}"`, first, nodeconfig.KubeletCert))
}

func kubeletUser() clientcmdapi.AuthInfo {
	return clientcmdapi.AuthInfo{ClientCertificate: nodeconfig.KubeletCert, ClientKey: nodeconfig.KubeletCert}
}
