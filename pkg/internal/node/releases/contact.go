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
)

const (
	contactTimeout = 10 * time.Second
	// longestLease is the longest duration with which a Lease is renewed in each minute: the kubelet
	// renews after a quarter of it.
	longestLease = 3 * time.Minute
)

// Contact is how far a host is in touch with its cluster.
type Contact struct {
	// API says that the API answers through the host's balancer, and accepts its certificate.
	API bool `json:"api"`
	// Heartbeat says that the node's Lease was renewed, by the kubelet or by yurthub on its behalf.
	Heartbeat bool `json:"heartbeat"`
	// OwnAPIServer says that this control plane's API server answers.
	OwnAPIServer bool `json:"ownAPIServer"`
}

// lostSince returns an error that names what an earlier contact had, and this one lacks.
func (c Contact) lostSince(before Contact) error {
	switch {
	case before.API && !c.API:
		return errors.New("the API does not answer")
	case before.OwnAPIServer && !c.OwnAPIServer:
		return errors.New("this control plane's API server does not answer")
	case before.Heartbeat && !c.Heartbeat:
		return errors.New("the node's Lease is not renewed")
	}
	return nil
}

// Cluster is the host's cluster, as a switch sees it.
type Cluster interface {
	// Contact counts a heartbeat that is later than since. The error says why the API does not answer.
	Contact(ctx context.Context, since time.Time) (Contact, error)
}

// API is the Cluster behind the host's balancer. It does not ask yurthub, which answers from its
// cache while the link is down.
type API struct {
	// URL is the balancer's. OwnURL is that of this host's API server, if it has one.
	URL, OwnURL string
	Node        string
	Transport   http.RoundTripper
}

// Contact implements Cluster.
func (a API) Contact(ctx context.Context, since time.Time) (contact Contact, err error) {
	if a.OwnURL != "" {
		// etcd's health depends on the other control planes.
		status, _, _ := a.get(ctx, a.OwnURL+"/livez?exclude=etcd")
		contact.OwnAPIServer = status == http.StatusOK
	}
	status, body, err := a.get(ctx, a.URL+"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+url.PathEscape(a.Node))
	if err != nil {
		return contact, err
	}
	if status != http.StatusOK && status != http.StatusNotFound {
		return contact, fmt.Errorf("it says %d %s", status, http.StatusText(status))
	}
	var lease struct {
		Spec struct {
			// RenewTime is by this host's clock, so it does not matter if that is wrong.
			RenewTime time.Time `json:"renewTime"`
			Seconds   int       `json:"leaseDurationSeconds"`
		} `json:"spec"`
	}
	contact.API = true
	if status == http.StatusOK && json.Unmarshal(body, &lease) == nil {
		contact.Heartbeat = lease.Spec.RenewTime.After(since) || time.Duration(lease.Spec.Seconds)*time.Second > longestLease
	}
	return contact, nil
}

func (a API) get(ctx context.Context, address string) (status int, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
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
