//go:build linux

package kwok

import (
	"context"
	"net/http"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// EtcdUsage is how much etcd stores, in bytes.
type EtcdUsage struct {
	// FileSize is the size of the database, which etcd's quota limits. Written is the sum of all values ever stored.
	FileSize, Written int64
}

// EtcdUsage reads etcd's metrics.
func (c *Cluster) EtcdUsage(ctx context.Context) (EtcdUsage, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.etcd+"/metrics", nil)
	if err != nil {
		return EtcdUsage{}, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return EtcdUsage{}, err
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return EtcdUsage{}, err
	}
	gauge := func(name string) int64 { return int64(families[name].GetMetric()[0].GetGauge().GetValue()) }
	return EtcdUsage{gauge("etcd_mvcc_db_total_size_in_bytes"), gauge("etcd_debugging_mvcc_total_put_size_in_bytes")}, nil
}
