package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// fetchTimeout is shorter than metrics-server's, which would otherwise lose the earlier sample too.
	fetchTimeout = 8 * time.Second
	// maxSampleSize is far above that of a node with 250 pods.
	maxSampleSize = 4 << 20
	// scraperUser has the right to nodes/proxy, which an admission policy limits to /metrics/resource. It has no
	// credential, so it cannot bypass the API server and that policy.
	scraperUser = "system:yurtadm:metrics-scraper"
)

// kubeletClient scrapes through the API server, which verifies the kubelet by its name and keeps the connection to it
// open. So no credential of this pod reaches a node.
type kubeletClient struct {
	api    string
	client *http.Client
}

func newKubeletClient(config *rest.Config) (*kubeletClient, error) {
	config = rest.CopyConfig(config)
	config.Impersonate = rest.ImpersonationConfig{UserName: scraperUser}
	transport, err := rest.TransportFor(config)
	return &kubeletClient{api: config.Host, client: &http.Client{
		Transport: transport, Timeout: fetchTimeout,
		// The API server passes a kubelet's redirect on, and the transport would send the token there.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, err
}

// fetch relies on the transport to ask for gzip, which the API server passes on to the kubelet.
func (k *kubeletClient) fetch(ctx context.Context, node string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, k.api+"/api/v1/nodes/"+url.PathEscape(node)+"/proxy/metrics/resource", nil)
	if err != nil {
		return nil, err
	}
	response, err := k.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxSampleSize+1))
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%s: %.300q", response.Status, data)
	case len(data) > maxSampleSize:
		return nil, fmt.Errorf("the response is larger than %d MiB", maxSampleSize>>20)
	}
	return data, nil
}
