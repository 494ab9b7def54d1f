package cluster

import (
	"context"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// withKeys returns the first control plane that has a cluster's keys, or nil.
func withKeys(planes []*machine) *machine {
	for _, m := range planes {
		if m.caSum != "" {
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

// issueKubeletCertificate spares a control plane's kubelet the wait for an API that it starts itself.
func (r *run) issueKubeletCertificate(planes []*machine) *step {
	const first = "/var/lib/kubelet/pki/kubelet-client-first.pem"
	return &step{
		Name: "issue the kubelet's certificate", On: planes,
		Done: func(_ context.Context, m *machine) (bool, error) { return m.kubeletCert, nil },
		Do: func(ctx context.Context, m *machine) error {
			pem, err := r.pki.KubeletCertificate(m.name())
			if err != nil {
				return err
			}
			if err := m.conn.Write(ctx, host.NewFile(first, 0o600, pem)); err != nil {
				return err
			}
			// The kubelet renews only a certificate that it finds behind a link.
			return m.conn.Run(ctx, host.Script(`ln -sf "$1" "$2"; sync "${2%/*}"`, first, nodeconfig.KubeletCert))
		},
	}
}
