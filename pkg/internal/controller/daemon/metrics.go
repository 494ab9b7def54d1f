package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// metrics reads the gauges from status at each scrape, so a removed subset leaves no stale series.
type metrics struct {
	cache              client.Reader
	nodes, phase, wave *prometheus.Desc

	planSeconds prometheus.Histogram
	nodePatches prometheus.Counter
}

func newMetrics(cache client.Reader) (*metrics, error) {
	bySubset := func(name, help string, more ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, append([]string{"namespace", "daemon", "subset"}, more...), nil)
	}
	m := &metrics{
		cache: cache,
		nodes: bySubset("yurtadm_daemon_nodes", "Number of nodes in a subset, by state.", "state"),
		phase: bySubset("yurtadm_daemon_phase", "1 for the phase that a subset is in.", "phase", "stable_version", "target_version"),
		wave:  bySubset("yurtadm_daemon_wave", "The current wave of a subset, or 0 if its target revision is stable."),
		planSeconds: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "yurtadm_daemon_plan_seconds", Help: "Time taken to plan one step of one daemon.", Buckets: prometheus.ExponentialBuckets(0.0001, 4, 8),
		}),
		nodePatches: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "yurtadm_daemon_node_patches_total", Help: "Total number of node label patches sent.",
		}),
	}
	registry := runtimemetrics.Registry
	return m, errors.Join(registry.Register(m), registry.Register(m.planSeconds), registry.Register(m.nodePatches))
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	out <- m.nodes
	out <- m.phase
	out <- m.wave
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var daemons v1alpha1.UnitedDaemonSetList
	var pools v1alpha1.DaemonPoolStatusList
	if err := errors.Join(m.cache.List(ctx, &daemons, client.UnsafeDisableDeepCopy), m.cache.List(ctx, &pools, client.UnsafeDisableDeepCopy)); err != nil {
		out <- prometheus.NewInvalidMetric(m.nodes, err)
		return
	}
	// Thousands of listed pools would each add ten series for each daemon, so those that need no attention are left out.
	activePools := map[daemonKey][]v1alpha1.SubsetStatus{}
	for i := range pools.Items {
		if pool := &pools.Items[i]; pool.Status.Phase != v1alpha1.PhaseDone && pool.Status.Phase != v1alpha1.PhaseWaitingForPoolWave {
			key := daemonKey{pool.Namespace, pool.Labels[v1alpha1.DaemonLabel]}
			activePools[key] = append(activePools[key], pool.Status)
		}
	}
	for _, daemon := range daemons.Items {
		for _, s := range slices.Concat(daemon.Status.Subsets, activePools[keyOf(&daemon)]) {
			gauge := func(desc *prometheus.Desc, value int32, more ...string) {
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{daemon.Namespace, daemon.Name, s.Name}, more...)...)
			}
			gauge(m.phase, 1, string(s.Phase), s.StableVersion, s.TargetVersion)
			gauge(m.wave, s.Wave)
			// The states overlap. "moving" nodes are being updated. "offline_behind" nodes are offline and still need the
			// update. "blocked" nodes cannot start it, for example because an image pull fails.
			for state, count := range map[string]int32{
				"desired": s.Desired, "updated": s.Updated, "available": s.Available, "moving": s.Moving,
				"offline": s.Offline, "offline_behind": s.OfflineBehind, "blocked": s.Blocked, "failed": s.Failed,
			} {
				gauge(m.nodes, count, state)
			}
		}
	}
}
