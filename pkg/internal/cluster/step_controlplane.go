package cluster

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const (
	// generatedMark says that kubeadm's certificates, kubeconfigs and manifests are whole on disk.
	// It holds the digest of the configuration that they were made from.
	generatedMark = claimDir + "/control-plane-generated"
	startLimit    = 5 * time.Minute
)

// runKubeadm runs the image's own kubeadm, which knows the flags of its Kubernetes release.
const runKubeadm = programDir + "kubeadm init --skip-token-print --config /dev/stdin"

func (r *run) writeStaticPods(planes []*machine) *step {
	// kubeadm neither syncs nor replaces what it writes, so the remains of a cut-off run go first.
	// A kubelet that has never reached the API replaces no static pod until it is restarted.
	const script = `cd /etc/kubernetes
if [ "$(cat "$1" 2>/dev/null)" != "$2" ]; then
	rm -f "$1" admin.conf super-admin.conf controller-manager.conf scheduler.conf pki/apiserver* \
		pki/front-proxy-client.* pki/etcd/server.* pki/etcd/peer.* pki/etcd/healthcheck-client.*
fi
` + runKubeadm + `
find . -exec sync {} +
! systemctl -q is-active kubelet || systemctl restart kubelet
echo "$2" >"$1"
sync "$1" "${1%/*}"`
	founding := r.founding()
	configFor := func(m *machine) ([]byte, error) {
		return r.kubeadmFile(m, r.firstBootConfig(), "upload-config", "bootstrap-token")
	}
	return &step{
		Name: "write certificates and static pods", On: planes,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			config, err := configFor(m)
			if err != nil {
				return false, err
			}
			// A control plane that has come up is not made anew because a later yurtadm words its configuration differently.
			const check = `[ -s "$1" ]; [ "$3" = false ] || [ "$(cat "$1")" = "$2" ]
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do [ -s "` + manifestsDir + `/$pod.yaml" ]; done`
			return host.Holds(ctx, m.conn, check, generatedMark, host.Sum(config), strconv.FormatBool(founding))
		},
		Do: func(ctx context.Context, m *machine) error {
			config, err := configFor(m)
			if err != nil {
				return err
			}
			cmd := host.Script(script, generatedMark, host.Sum(config))
			cmd.Stdin = bytes.NewReader(config)
			return m.conn.Run(ctx, cmd)
		},
	}
}

// awaitAPIServer also gives the run its API client, if the cluster was not there before.
func (r *run) awaitAPIServer(planes []*machine) *step {
	var connecting sync.Mutex
	ready := func(ctx context.Context, m *machine) error {
		connecting.Lock()
		var err error
		if r.api == nil {
			err = r.fetchKubeconfig(ctx, r.record.spec, []*machine{m})
		}
		connecting.Unlock()
		if err != nil {
			return err
		}
		return r.api.Ready(ctx, apiServerURL(m.Address))
	}
	return awaitStep("start etcd and the API server", planes, "kubelet", func(m *machine) string { return "the API server at " + apiServerURL(m.Address) }, ready)
}

// awaitStep is a step that only waits for what earlier steps have set going. The log of unit explains a failure.
func awaitStep(name string, on []*machine, unit string, what func(*machine) string, ready func(context.Context, *machine) error) *step {
	return &step{
		Name: name, On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) { return ready(ctx, m) == nil, nil },
		Do: func(ctx context.Context, m *machine) error {
			err := await.Until(ctx, what(m), startLimit, func(ctx context.Context) error { return ready(ctx, m) })
			return withLog(ctx, m, unit, err)
		},
	}
}

// storeKubeadmConfig adds what makes this a stock kubeadm cluster: its ConfigMaps, and the roles of
// administrators and joining nodes.
func (r *run) storeKubeadmConfig(planes []*machine) *step {
	return &step{
		Name: "store kubeadm's configuration", On: onceFor(planes),
		Done: func(ctx context.Context, _ *machine) (bool, error) {
			// This binding is the last thing that kubeadm makes. Our own rights are the first.
			last := client.ObjectKey{Namespace: metav1.NamespacePublic, Name: "kubeadm:bootstrap-signer-clusterinfo"}
			err := r.api.Get(ctx, last, &rbacv1.RoleBinding{})
			if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
				return false, nil
			}
			return err == nil, err
		},
		Do: func(ctx context.Context, _ *machine) error {
			m := planes[0]
			config, err := r.kubeadmFile(m, r.clusterConfig(), "certs", "kubeconfig", "etcd", "control-plane")
			if err != nil {
				return err
			}
			cmd := host.Script(runKubeadm)
			cmd.Stdin = bytes.NewReader(config)
			if err := m.conn.Run(ctx, cmd); err != nil {
				return fmt.Errorf("on %s: %w", m.Address, err)
			}
			return nil
		},
	}
}
