package gateway

import (
	"context"
	"hash/crc32"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// remoteInterval is the default for a node whose link may be metered. The API server and the kubelet close a
	// connection after 90 idle seconds, so with a longer interval each scrape also costs a TLS handshake.
	remoteInterval = time.Minute
	// retryInterval is the longest wait after a failure.
	retryInterval = time.Minute
	// warmUpScrapes follow each other at once, because metrics-server needs two samples with different timestamps, and a
	// kubelet may repeat one.
	warmUpScrapes = 3
	// forgetAfter frees the sample of a node that metrics-server no longer asks for.
	forgetAfter = 10 * time.Minute
)

// scraper repeats a node's last sample between two scrapes. For a repeated timestamp metrics-server keeps the sample
// before it, so it reports the average CPU usage over the node's interval.
type scraper struct {
	nodes   corev1listers.NodeLister
	fetch   func(ctx context.Context, node string) ([]byte, error)
	now     func() time.Time
	samples *utilcache.Expiring
}

type sample struct {
	data               []byte
	scrapedAt, triedAt time.Time
	// scrapes counts the successes since metrics-server last got no data.
	scrapes int
}

// metricsOf returns nothing for a node without a current sample, which metrics-server then leaves out.
func (s *scraper) metricsOf(ctx context.Context, name string) []byte {
	node, err := s.nodes.Get(name)
	if err != nil || node.Labels[metrics.IntervalLabel] == string(metrics.Off) || !slices.ContainsFunc(node.Status.Conditions, isReadyCondition) {
		s.samples.Delete(name)
		return nil
	}
	cached, _ := s.samples.Get(name)
	last, _ := cached.(sample)
	if now, interval := s.now(), intervalOf(node); last.isDue(now, interval, offsetOf(name, interval)) {
		last.triedAt = now
		if data, err := s.fetch(ctx, name); err == nil {
			last.data, last.scrapedAt = data, now
			last.scrapes++
		} else {
			klog.ErrorS(err, "Cannot scrape the kubelet", "node", name)
			if now.Sub(last.scrapedAt) > interval+retryInterval {
				last.data, last.scrapes = nil, 0
			}
		}
	}
	s.samples.Set(name, last, forgetAfter)
	return last.data
}

func (s sample) isDue(now time.Time, interval, offset time.Duration) bool {
	switch {
	case s.triedAt.After(s.scrapedAt):
		interval = min(interval, retryInterval)
	case s.scrapes < warmUpScrapes:
		return true
	case s.scrapes == warmUpScrapes:
		interval -= offset
	}
	// metrics-server delays each request at random, so one that is slightly early counts.
	return now.Sub(s.triedAt) >= interval-metrics.MetricsServerResolution/2
}

// offsetOf shortens a node's first interval, so that nodes whose first scrapes were together are not always scraped
// together.
func offsetOf(name string, interval time.Duration) time.Duration {
	rounds := max(1, interval/metrics.MetricsServerResolution)
	return time.Duration(crc32.ChecksumIEEE([]byte(name))) % rounds * metrics.MetricsServerResolution
}

func intervalOf(node *corev1.Node) time.Duration {
	if interval := metrics.Interval(node.Labels[metrics.IntervalLabel]).Duration(); interval != 0 {
		return interval
	}
	if node.Labels[nodeconfig.SiteLabel] != "" || node.Labels[openyurt.EdgeWorkerLabel] == "true" {
		return remoteInterval
	}
	return metrics.MetricsServerResolution
}
