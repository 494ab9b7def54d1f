// Package metrics has the names of the bundled metrics-server's objects, and the interval at which a node is scraped.
package metrics

import (
	"fmt"
	"time"
)

const (
	// Namespace has metrics-server's objects. It is not kube-system, where a user's own has the same names.
	Namespace = "yurtadm-metrics"
	// Name is the name of the PodTemplate, the Deployment, the Service and the Secret.
	Name = "metrics-server"
	// Group is the API group that metrics-server serves.
	Group = "metrics.k8s.io"

	// GatewayCAKey is the Secret's entry with the certificate and key with which metrics-server's sidecar, the
	// gateway, signs its own certificates.
	GatewayCAKey = "gateway-ca.pem"
	// IntervalLabel has an Interval. A NodePool puts it on its nodes.
	IntervalLabel = "yurtadm.io/metrics-interval"

	// MetricsServerResolution is metrics-server's --metric-resolution, and so the shortest interval.
	MetricsServerResolution = 15 * time.Second
	maxInterval             = time.Hour
)

// Interval is the time between two scrapes of a kubelet, in a form that is a valid label value. Empty means the default.
type Interval string

// Off is the Interval of a node that is never scraped.
const Off Interval = "off"

// ParseInterval returns the canonical form of a duration or of "off". Its error follows the name of the setting.
func ParseInterval(text string) (Interval, error) {
	if text == "" || text == string(Off) {
		return Interval(text), nil
	}
	switch d := Interval(text).Duration(); {
	case d == 0:
		return "", fmt.Errorf("%.40q is not valid: use a duration from 15s to 1h, such as 10m, or off", text)
	case d%time.Minute == 0:
		return Interval(fmt.Sprintf("%dm", d/time.Minute)), nil
	default:
		return Interval(fmt.Sprintf("%ds", d/time.Second)), nil
	}
}

// Duration returns zero for an Interval that is empty, Off or invalid.
func (i Interval) Duration() time.Duration {
	d, err := time.ParseDuration(string(i))
	if err != nil || d < MetricsServerResolution || d > maxInterval {
		return 0
	}
	return d.Truncate(time.Second)
}
