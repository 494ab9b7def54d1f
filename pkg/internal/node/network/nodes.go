package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"
)

// Node is all that the pod network needs of a Kubernetes Node.
type Node struct {
	Address netip.Addr
	PodCIDR netip.Prefix
}

// Nodes holds nodes by name.
type Nodes map[string]Node

// API follows the cluster's nodes. It decodes a few fields and keeps no objects, where an informer
// would bring client-go to every host.
type API struct {
	URL       string
	Transport http.RoundTripper
	// Selector is a label selector for the nodes. Empty selects all.
	Selector string
	Log      *slog.Logger
}

type nodeObject struct {
	Metadata struct {
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Spec struct {
		PodCIDRs []string `json:"podCIDRs"`
	} `json:"spec"`
	Status struct {
		Addresses []struct {
			Type    string `json:"type"`
			Address string `json:"address"`
		} `json:"addresses"`
	} `json:"status"`
}

// update records the object, or forgets it if it lacks an IPv4 address or range, and reports
// whether that changed anything.
func (n Nodes) update(object nodeObject) bool {
	var node Node
	for _, text := range object.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
			node.PodCIDR = prefix.Masked()
		}
	}
	for _, address := range object.Status.Addresses {
		if addr, err := netip.ParseAddr(address.Address); err == nil && addr.Is4() && address.Type == "InternalIP" {
			node.Address = addr
			break
		}
	}
	name := object.Metadata.Name
	before := n[name]
	if node.Address.IsValid() && node.PodCIDR.IsValid() {
		n[name] = node
	} else {
		delete(n, name)
	}
	return n[name] != before
}

var errExpired = errors.New("the watch has fallen too far behind")

// Follow puts the nodes in the channel at first and after each change, until ctx ends. The channel
// must have room for one value, and a value that was not taken is replaced.
func (a API) Follow(ctx context.Context, latest chan Nodes) {
	const firstPause, longestPause = 100 * time.Millisecond, 15 * time.Second
	var nodes Nodes
	publish := func() {
		select {
		case <-latest:
		default:
		}
		latest <- maps.Clone(nodes)
	}
	var version string // a watch goes on from here, so a link that drops costs no new list
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		var err error
		if version == "" {
			if nodes, version, err = a.list(ctx); err == nil {
				publish()
			}
		}
		if err == nil {
			version, err = a.watch(ctx, nodes, version, publish)
		}
		if errors.Is(err, errExpired) {
			version = ""
		} else if err != nil && ctx.Err() == nil {
			a.Log.Warn("cannot follow the nodes, so the routes stay as they are", "cause", err)
		}
		if time.Since(began) > time.Minute {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause + rand.N(pause/2)):
		}
	}
}

func (a API) list(ctx context.Context) (Nodes, string, error) {
	nodes := Nodes{}
	for query := (url.Values{"limit": {"100"}}); ; {
		var page struct {
			Metadata struct {
				ResourceVersion string `json:"resourceVersion"`
				Continue        string `json:"continue"`
			} `json:"metadata"`
			Items []nodeObject `json:"items"`
		}
		if err := a.get(ctx, query, 2*time.Minute, func(body *json.Decoder) error { return body.Decode(&page) }); err != nil {
			return nil, "", err
		}
		for _, object := range page.Items {
			nodes.update(object)
		}
		if page.Metadata.Continue == "" {
			return nodes, page.Metadata.ResourceVersion, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// watch returns the last version that it saw.
func (a API) watch(ctx context.Context, nodes Nodes, version string, changed func()) (string, error) {
	length := 5*time.Minute + rand.N(5*time.Minute)
	query := url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {version},
		"timeoutSeconds":      {strconv.Itoa(int(length.Seconds()))},
	}
	err := a.get(ctx, query, length+30*time.Second, func(body *json.Decoder) error {
		for {
			var event struct {
				Type   string          `json:"type"`
				Object json.RawMessage `json:"object"`
			}
			if err := body.Decode(&event); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if event.Type == "ERROR" {
				return statusError(event.Object)
			}
			var object nodeObject
			if err := json.Unmarshal(event.Object, &object); err != nil {
				return err
			}
			version = object.Metadata.ResourceVersion
			if event.Type == "DELETED" {
				object = nodeObject{Metadata: object.Metadata}
			}
			if event.Type != "BOOKMARK" && nodes.update(object) {
				changed()
			}
		}
	})
	return version, err
}

func (a API) get(ctx context.Context, query url.Values, timeout time.Duration, read func(*json.Decoder) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if a.Selector != "" {
		query.Set("labelSelector", a.Selector)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, a.URL+"/api/v1/nodes?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := a.Transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10))
		return fmt.Errorf("%s: %w", resp.Status, statusError(body))
	}
	return read(json.NewDecoder(resp.Body))
}

func statusError(data []byte) error {
	var status struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}
	switch err := json.Unmarshal(data, &status); {
	case err != nil:
		return fmt.Errorf("the API said %q", data)
	// A version from the future, as after etcd was restored, is reported as a timeout.
	case status.Code == http.StatusGone, status.Code == http.StatusGatewayTimeout:
		return errExpired
	}
	return errors.New(status.Message)
}
