package status

import (
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

// metricsGracePeriod lets metrics-server start, and retry its first scrapes.
const metricsGracePeriod = 5 * time.Minute

// checkMetrics reports a bundled metrics-server that has pods, but no ready one.
func (o *observed) checkMetrics() []Finding {
	var since time.Time
	for i := range o.pods {
		pod := &o.pods[i]
		if pod.Namespace != metrics.Namespace || !shouldRun(pod) {
			continue
		}
		if kube.CheckPodReady(pod) == nil {
			return nil
		}
		if notReady := notReadySince(pod); notReady.After(since) {
			since = notReady
		}
	}
	if since.IsZero() || o.now.Sub(since) < metricsGracePeriod {
		return nil
	}
	name := metrics.Namespace + "/" + metrics.Name
	return []Finding{{
		Code: MetricsUnavailable, Severity: Warning, Object: "Deployment " + name, subjectKind: "object", subjectName: "Deployment " + name, Since: timestamp(since),
		Cause:    "no pod is ready, so kubectl top and autoscalers have no metrics",
		NextStep: "run kubectl -n " + metrics.Namespace + " logs deployment/" + metrics.Name + " --all-containers",
	}}
}
