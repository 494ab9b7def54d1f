package dashboard

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

func TestUsageComesFromTheMetricsAPI(t *testing.T) {
	metrics := http.NewServeMux()
	cluster := httptest.NewServer(metrics)
	defer cluster.Close()
	api, err := kube.NewClientForConfig(&rest.Config{Host: cluster.URL})
	require.NoError(t, err)
	f := newSampleCluster()
	oslo := &f.Nodes[2]
	oslo.Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("4Gi")}
	s := newTestServer(f.snapshot(), Options{})
	s.cluster = &session.Session{API: api}
	require.Contains(t, view(t, s, "/pools/oslo/details"), "does not serve the API metrics.k8s.io")

	for path, body := range map[string]string{"": `{}`, "/nodes/box-oslo": `{"usage": {"cpu": "500000000n", "memory": "2097152Ki"}}`} {
		metrics.HandleFunc(metricsPath+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body)
		})
	}
	require.Regexp(t, `value="25".* 0.50 of 2 cores.*value="50"`, view(t, s, "/pools/oslo/details"))
	offline := view(t, s, "/nodes/box-kiel/details")
	require.Contains(t, offline, "no data")
	require.NotContains(t, offline, "metrics.k8s.io")
}
