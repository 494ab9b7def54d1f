// Package nodelease lowers the traffic around an edge node's Lease, which yurthub renews every 10 s.
package nodelease

import (
	"net/http"
	"strings"
)

// PathPrefix and a node's name are the API path of its Lease.
const PathPrefix = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"

// Observer is an http.RoundTripper that reports the result of each renewal of a node's Lease.
type Observer struct {
	Next      http.RoundTripper
	OnRenewal func(succeeded bool)
}

// RoundTrip implements http.RoundTripper.
func (o Observer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := o.Next.RoundTrip(req)
	if req.Method == http.MethodPut && strings.HasPrefix(req.URL.Path, PathPrefix) {
		o.OnRenewal(err == nil && resp.StatusCode == http.StatusOK)
	}
	return resp, err
}
