package gateway

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// The scraper shortens a node's first interval by an offset, which is from a hash of its name. For this name it is 0.
const nodeWithoutOffset = "shop-13"

// simulation has one node, whose samples are the numbers of the scrapes.
type simulation struct {
	*scraper
	node    *corev1.Node
	time    time.Time
	scrapes int
	err     error
}

func simulate(t *testing.T, name string, nodeLabels labels.Set) *simulation {
	s := &simulation{time: time.Now(), node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: nodeLabels}}}
	s.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	nodes := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	require.NoError(t, nodes.Add(s.node))
	s.scraper = &scraper{nodes: corev1listers.NewNodeLister(nodes), now: func() time.Time { return s.time }, samples: utilcache.NewExpiring()}
	s.fetch = func(context.Context, string) ([]byte, error) {
		s.scrapes++
		return []byte(strconv.Itoa(s.scrapes)), s.err
	}
	return s
}

// rounds returns what metrics-server gets from each of its next n requests, with "-" for nothing.
func (s *simulation) rounds(t *testing.T, n int) string {
	answers := make([]string, n)
	for i := range answers {
		s.time = s.time.Add(metrics.MetricsServerResolution)
		if answers[i] = string(s.metricsOf(t.Context(), s.node.Name)); answers[i] == "" {
			answers[i] = "-"
		}
	}
	return strings.Join(answers, " ")
}

func TestNodeIsScrapedAtItsOwnInterval(t *testing.T) {
	for _, c := range []struct {
		labels labels.Set
		want   string
	}{
		{nil, "1 2 3 4 5 6 7 8"},
		{labels.Set{nodeconfig.SiteLabel: "north"}, "1 2 3 3 3 3 4 4"},
		{labels.Set{openyurt.EdgeWorkerLabel: "true", metrics.IntervalLabel: "1s"}, "1 2 3 3 3 3 4 4"},
		{labels.Set{nodeconfig.SiteLabel: "north", metrics.IntervalLabel: "30s"}, "1 2 3 3 4 4 5 5"},
		{labels.Set{metrics.IntervalLabel: "10m"}, "1 2 3 3 3 3 3 3"},
		{labels.Set{metrics.IntervalLabel: "off"}, "- - - - - - - -"},
	} {
		require.Equal(t, c.want, simulate(t, nodeWithoutOffset, c.labels).rounds(t, 8), c.labels)
	}
}

func TestNodesThatStartTogetherAreSpreadOverTheInterval(t *testing.T) {
	nodes := map[string]int{}
	for i := range 1000 {
		nodes[simulate(t, "shop-"+strconv.Itoa(i), labels.Set{metrics.IntervalLabel: "1m"}).rounds(t, 11)]++
	}
	for _, rounds := range []string{"1 2 3 4 4 4 4 5 5 5 5", "1 2 3 3 4 4 4 4 5 5 5", "1 2 3 3 3 4 4 4 4 5 5", "1 2 3 3 3 3 4 4 4 4 5"} {
		require.InDelta(t, 250, nodes[rounds], 50, rounds)
	}
}

func TestFailingNodeIsRetriedEachMinuteAndLosesItsSample(t *testing.T) {
	s := simulate(t, nodeWithoutOffset, labels.Set{metrics.IntervalLabel: "1m"})
	s.rounds(t, 3)
	s.err = errors.New("no tunnel")
	require.Equal(t, "3 3 3 3 3 3 3 3 3 3 3 -", s.rounds(t, 12))
	s.err = nil
	require.Equal(t, "- - - 7 8 9 9", s.rounds(t, 7))

	s.node.Status.Conditions[0].Status = corev1.ConditionUnknown
	require.Equal(t, "- - - - -", s.rounds(t, 5))
	require.Equal(t, 9, s.scrapes)
}

func TestClientVerifiesTheProxyAndGetsTheNamedNode(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "gateway"}, key)
	require.NoError(t, err)
	samples := map[string]string{"shop": "one", "10.0.0.1": "two", "offline": ""}
	server := httptest.NewServer(&proxy{
		ca:        tls.Certificate{Leaf: ca, PrivateKey: key},
		metricsOf: func(_ context.Context, node string) []byte { return []byte(samples[node]) },
	})
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	transport := &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return url.Parse(server.URL) }, TLSClientConfig: &tls.Config{RootCAs: roots}}
	defer transport.CloseIdleConnections()
	for range 2 {
		for node, want := range samples {
			response, err := (&http.Client{Transport: transport, Timeout: 10 * time.Second}).Get("https://" + node + ":10250/metrics/resource")
			require.NoError(t, err)
			got, err := io.ReadAll(response.Body)
			require.NoError(t, errors.Join(err, response.Body.Close()))
			require.Equal(t, want, string(got))
			require.False(t, response.Close)
		}
	}
}

func TestKubeletCannotRedirectOrFloodTheGateway(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/nodes/good/proxy/metrics/resource", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Accept-Encoding")+" as "+r.Header.Get("Impersonate-User"))
	})
	mux.Handle("/api/v1/nodes/redirects/", http.RedirectHandler("/api/v1/nodes/good/proxy/metrics/resource", http.StatusFound))
	mux.HandleFunc("/api/v1/nodes/floods/", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 2*maxSampleSize)) })
	api := httptest.NewServer(mux)
	defer api.Close()
	kubelets, err := newKubeletClient(&rest.Config{Host: api.URL})
	require.NoError(t, err)

	data, err := kubelets.fetch(t.Context(), "good")
	require.NoError(t, err)
	require.Equal(t, "gzip as system:yurtadm:metrics-scraper", string(data))
	_, err = kubelets.fetch(t.Context(), "redirects")
	require.ErrorContains(t, err, "302 Found")
	_, err = kubelets.fetch(t.Context(), "floods")
	require.ErrorContains(t, err, "larger than 4 MiB")
}
