package releases

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodelease"
)

const (
	requestTimeout = 10 * time.Second
	// maxLeaseDuration is the longest duration of a Lease that is still renewed every minute: the kubelet renews after
	// a quarter of the duration. With a longer Lease, the heartbeat check always passes.
	maxLeaseDuration = 3 * time.Minute
)

// Connectivity holds the results of a host's checks of its connection to the cluster.
type Connectivity struct {
	// API is true if the API server is reachable through the host's balancer, and accepts the host's certificate.
	API bool `json:"api"`
	// Heartbeat is true if the node's Lease was renewed, by the kubelet or by yurthub on its behalf.
	Heartbeat bool `json:"heartbeat"`
	// LocalAPIServer is true if this control plane's own API server is healthy.
	LocalAPIServer bool `json:"ownAPIServer"`
}

// checkNotWorseThan returns an error for the first check that passed before and fails now.
func (c Connectivity) checkNotWorseThan(before Connectivity) error {
	switch {
	case before.API && !c.API:
		return errors.New("the Kubernetes API is unreachable")
	case before.LocalAPIServer && !c.LocalAPIServer:
		return errors.New("this control plane's API server is unreachable or unhealthy")
	case before.Heartbeat && !c.Heartbeat:
		return errors.New("the node's Lease is not renewed")
	}
	return nil
}

// ConnectivityChecker checks the host's connectivity to its cluster.
type ConnectivityChecker interface {
	// CheckConnectivity sets Heartbeat only if the Lease was renewed after the time since. The error explains a failed
	// API check.
	CheckConnectivity(ctx context.Context, since time.Time) (Connectivity, error)
}

// APIChecker implements ConnectivityChecker through the host's balancer. It does not use yurthub, which responds from its
// cache while the network is down.
type APIChecker struct {
	// URL is the balancer's URL. LocalURL is that of this host's API server, if it has one.
	URL, LocalURL string
	Node          string
	Transport     http.RoundTripper
}

// CheckConnectivity implements ConnectivityChecker.
func (a APIChecker) CheckConnectivity(ctx context.Context, since time.Time) (connectivity Connectivity, err error) {
	if a.LocalURL != "" {
		// etcd's health depends on the other control planes.
		status, _, _ := a.get(ctx, a.LocalURL+"/livez?exclude=etcd")
		connectivity.LocalAPIServer = status == http.StatusOK
	}
	status, body, err := a.get(ctx, a.URL+nodelease.PathPrefix+url.PathEscape(a.Node))
	if err != nil {
		return connectivity, err
	}
	if status != http.StatusOK && status != http.StatusNotFound {
		return connectivity, fmt.Errorf("the API server returned %d %s", status, http.StatusText(status))
	}
	var lease struct {
		Spec struct {
			// RenewTime was set from this host's clock, so the comparison works even if that clock is wrong.
			RenewTime time.Time `json:"renewTime"`
			Seconds   int       `json:"leaseDurationSeconds"`
		} `json:"spec"`
	}
	connectivity.API = true
	if status == http.StatusOK && json.Unmarshal(body, &lease) == nil {
		connectivity.Heartbeat = lease.Spec.RenewTime.After(since) || time.Duration(lease.Spec.Seconds)*time.Second > maxLeaseDuration
	}
	return connectivity, nil
}

func (a APIChecker) get(ctx context.Context, address string) (status int, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, nil, err
	}
	resp, err := a.Transport.RoundTrip(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	return resp.StatusCode, body, err
}
