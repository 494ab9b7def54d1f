package cluster

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const (
	startLimit     = 5 * time.Minute
	looksPerSecond = 8
)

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
		return r.api.Ready(ctx, apiServerURL(m.route))
	}
	s := awaitStep("start etcd and the API server", planes, "kubelet", func(m *machine) string { return "the API server at " + apiServerURL(m.route) }, ready)
	wait := s.Do
	s.Do = func(ctx context.Context, m *machine) error { return withPodLog(ctx, m, apiServerPod, wait(ctx, m)) }
	return s
}

// awaitStep is a step that only waits for what earlier steps have set going. The log of unit explains a failure.
func awaitStep(name string, on []*machine, unit string, what func(*machine) string, ready func(context.Context, *machine) error) *step {
	// However many hosts wait, they must not crowd out the work that they wait for.
	looks := rate.NewLimiter(looksPerSecond, looksPerSecond)
	return &step{
		Name: name, On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) { return ready(ctx, m) == nil, nil },
		Do: func(ctx context.Context, m *machine) error {
			err := await.Until(ctx, what(m), startLimit, func(ctx context.Context) error {
				if err := looks.Wait(ctx); err != nil {
					return err
				}
				return ready(ctx, m)
			})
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
		Do: func(ctx context.Context, _ *machine) error { return r.uploadKubeadmConfig(ctx, planes[0]) },
	}
}

func (r *run) uploadKubeadmConfig(ctx context.Context, m *machine) error {
	config, err := r.kubeadmFile(m, r.clusterConfig(), "certs", "kubeconfig", "etcd", "control-plane")
	if err != nil {
		return err
	}
	cmd := host.Script(withoutProxies+`"$1" init --skip-token-print --config /dev/stdin`, m.kubeadm())
	cmd.Stdin = bytes.NewReader(config)
	if err := m.conn.Run(ctx, cmd); err != nil {
		return fmt.Errorf("on %s: %w", m.Address, err)
	}
	return nil
}
