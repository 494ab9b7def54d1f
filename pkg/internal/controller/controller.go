// Package controller runs the reconcilers of yurt-daemon-controller with leader election.
package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/application"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/daemon"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/edge"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/failover"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/metricsserver"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/networkpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pace"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pool"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/poolrollout"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/poolrun"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/service"
)

// Disabled is the address that disables a listener.
const Disabled = "0"

// A leader that cannot renew its Lease stops within retryPeriod plus renewDeadline, before the Lease expires.
const (
	leaseDuration = 13 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Options are the settings of the controller.
type Options struct {
	// MetricsAddress is where the leader serves Prometheus metrics.
	MetricsAddress string
	// HealthAddress is where every replica serves /healthz.
	HealthAddress string
	// PauseImage is the image that pre-pull pods run.
	PauseImage string
	// NodePools enables the NodePool reconciler, which conflicts with OpenYurt's yurt-manager.
	NodePools bool
	// Edge enables the approvers of node certificates, prevents pod eviction from unreachable edge nodes, runs
	// metrics-server and the scripts of PoolRuns, and compiles NetworkPolicies for the pod network.
	Edge bool
	// Applications enables the reconciler of per-pool applications, which needs NodePools.
	Applications bool
}

// Run reconciles until ctx is cancelled, or until this replica loses the leadership.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	if options.Applications && !options.NodePools {
		return errors.New("--applications requires --node-pools")
	}
	if err := waitForCRDs(ctx, config); err != nil || ctx.Err() != nil {
		return err
	}
	mgr, err := newManager(config, options)
	if err != nil {
		return err
	}
	nodeLiveness, err := daemon.Setup(mgr, options.PauseImage)
	if err := errors.Join(
		err,
		mgr.AddHealthzCheck("ping", healthz.Ping),
		serveMetrics(mgr, options.MetricsAddress),
		poolrollout.Setup(mgr, options.Applications),
		pace.Setup(mgr),
	); err != nil {
		return fmt.Errorf("set up the controllers: %w", err)
	}
	if options.NodePools {
		if err := pool.Setup(ctx, mgr); err != nil {
			return fmt.Errorf("set up the NodePool controller: %w", err)
		}
	}
	if options.Edge {
		if err := edge.Setup(mgr); err != nil {
			return fmt.Errorf("set up the edge node controllers: %w", err)
		}
		if err := failover.Setup(ctx, mgr); err != nil {
			return fmt.Errorf("set up the failover controller: %w", err)
		}
		if err := networkpolicy.Setup(ctx, mgr); err != nil {
			return fmt.Errorf("set up the NetworkPolicy controller: %w", err)
		}
		if err := service.Setup(mgr); err != nil {
			return fmt.Errorf("set up the Service controllers: %w", err)
		}
		if err := poolrun.Setup(mgr, nodeLiveness); err != nil {
			return fmt.Errorf("set up the PoolRun controller: %w", err)
		}
		if err := metricsserver.Setup(mgr); err != nil {
			return fmt.Errorf("set up the metrics-server controller: %w", err)
		}
	}
	if options.Applications {
		if err := application.Setup(mgr, options.PauseImage); err != nil {
			return fmt.Errorf("set up the application controller: %w", err)
		}
	}
	return mgr.Start(ctx)
}

// waitForCRDs waits until ctx is cancelled or the API server serves the controller's kinds. Exiting
// instead would delay a cluster's bootstrap by the kubelet's restart back-off.
func waitForCRDs(ctx context.Context, config *rest.Config) error {
	config = rest.CopyConfig(config)
	config.Timeout = 5 * time.Second
	api, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	sometimes := rate.Sometimes{Interval: 30 * time.Second}
	for _, kind := range []schema.GroupVersionKind{
		v1alpha1.GroupVersion.WithKind("UnitedDaemonSet"), v1alpha1.GroupVersion.WithKind("DaemonPoolStatus"), v1alpha1.GroupVersion.WithKind("PoolRollout"),
		v1alpha1.GroupVersion.WithKind("PoolApplication"), v1alpha1.GroupVersion.WithKind("PoolRelease"),
		v1alpha1.GroupVersion.WithKind("PoolRun"), v1alpha1.GroupVersion.WithKind("NodeRun"),
		v1alpha1.GroupVersion.WithKind("PacePolicy"), openyurt.GroupVersion.WithKind("NodePool"),
	} {
		_ = wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(context.Context) (bool, error) {
			served, err := api.ServerResourcesForGroupVersion(kind.GroupVersion().String())
			if err == nil && slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind }) {
				return true, nil
			}
			sometimes.Do(func() {
				log.Log.Info("Waiting for the API server to serve the addon's CRDs", "server", config.Host, "kind", kind.Kind, "error", err)
			})
			return false, nil
		})
	}
	return nil
}

func newManager(config *rest.Config, options Options) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme), openyurt.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	daemonRevisions, err := labels.Parse(v1alpha1.HistoryLabel)
	if err != nil {
		return nil, err
	}
	// The reconcilers limit their parallel writes, and API Priority and Fairness limits the rest.
	config = rest.CopyConfig(config)
	config.QPS = -1

	mgr, err := manager.New(config, manager.Options{
		Scheme: scheme,
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Node{}:               {Transform: stripNode},
				&appsv1.ControllerRevision{}: {Label: daemonRevisions},
				&v1alpha1.NodeRun{}:          {Transform: poolrun.StripNodeRun},
			},
		},
		LeaderElection:                true,
		LeaderElectionNamespace:       addon.Namespace,
		LeaderElectionID:              addon.Name,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 new(leaseDuration),
		RenewDeadline:                 new(renewDeadline),
		RetryPeriod:                   new(retryPeriod),
		HealthProbeBindAddress:        options.HealthAddress,
		Metrics:                       server.Options{BindAddress: Disabled},
	})
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", config.Host, err)
	}
	return mgr, nil
}

func stripNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		return daemon.StripNode(node), nil
	}
	return object, nil
}
