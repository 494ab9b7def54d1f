package management

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"sync/atomic"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/client-go/rest"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const probeTimeout = 10 * time.Second

// Client calls the management API of one control plane, and moves to another after a failure.
type Client struct {
	// http has one HTTP/2 connection, so that a load balancer sends all parts of an upload to the same control plane.
	http    *http.Client
	servers []nodeconfig.Endpoint
	current atomic.Pointer[nodeconfig.Endpoint]
}

// Connect returns a client with the credentials and the CA of config. servers are the image stores' addresses. The
// error wraps ErrNoManagementAPI if none of them has the API.
func Connect(ctx context.Context, config *rest.Config, servers []nodeconfig.Endpoint) (*Client, error) {
	config = rest.CopyConfig(config)
	config.ServerName = nodeconfig.ControlPlaneServerName
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	// The transport adds the credentials to every request, whatever its host.
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c := &Client{http: &http.Client{Transport: transport, CheckRedirect: noRedirects}, servers: servers}
	if _, err := c.server(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// server prefers the earliest of the servers that work, so that a second run finds the first run's partial blobs.
func (c *Client) server(ctx context.Context) (*nodeconfig.Endpoint, error) {
	if current := c.current.Load(); current != nil {
		return current, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	results := make([]chan error, len(c.servers))
	for i, server := range c.servers {
		results[i] = make(chan error, 1)
		go func() {
			response, err := c.send(ctx, server, request{method: http.MethodGet, path: HealthPath})
			if err == nil {
				err = response.Body.Close()
			}
			results[i] <- err
		}()
	}
	errs := []error{fmt.Errorf("cannot reach the management API; check that port %d of the control planes is open to this machine", nodeconfig.StorePort)}
	isTooOld := false
	for i, result := range results {
		err := <-result
		if err == nil {
			c.current.Store(&c.servers[i])
			return &c.servers[i], nil
		}
		errs, isTooOld = append(errs, fmt.Errorf("  %s: %w", c.servers[i], err)), isTooOld || errors.Is(err, ErrNoManagementAPI)
	}
	if isTooOld {
		return nil, ErrNoManagementAPI
	}
	return nil, errors.Join(errs...)
}

type request struct {
	method, path string
	header       http.Header
	body         io.Reader
}

// send returns only a successful response.
func (c *Client) send(ctx context.Context, server nodeconfig.Endpoint, r request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, "https://"+server.String()+nodeconfig.ManagementPath+r.path, r.body)
	if err != nil {
		return nil, err
	}
	if r.header != nil {
		req.Header = r.header
	}
	response, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	isSupported := response.Header.Get(nodeconfig.ManagementHeader) != ""
	if isSupported && response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	if !isSupported {
		return nil, ErrNoManagementAPI
	}
	failure := &Error{Code: response.StatusCode, Message: response.Status}
	_ = json.NewDecoder(io.LimitReader(response.Body, MaxRequestBytes)).Decode(failure) // The status is the fallback.
	return nil, failure
}

func (c *Client) do(ctx context.Context, r request) (*http.Response, error) {
	server, err := c.server(ctx)
	if err != nil {
		return nil, err
	}
	response, err := c.send(ctx, *server, r)
	if err != nil && ctx.Err() == nil && isServerDown(err) {
		c.current.CompareAndSwap(server, nil)
	}
	return response, err
}

func isServerDown(err error) bool {
	failure, responded := errors.AsType[*Error](err)
	return !responded || failure.Code == http.StatusServiceUnavailable
}

func hasCode(err error, code int) bool {
	failure, responded := errors.AsType[*Error](err)
	return responded && failure.Code == code
}

// empty is the body of a request or a response that has no content.
type empty struct{}

func sendJSON[In any](ctx context.Context, c *Client, method, path string, in In) (*http.Response, error) {
	if method == http.MethodGet {
		return c.do(ctx, request{method: method, path: path})
	}
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	return c.do(ctx, request{method: method, path: path, header: http.Header{"Content-Type": {"application/json"}}, body: bytes.NewReader(body)})
}

func call[Out, In any](ctx context.Context, c *Client, method, path string, in In) (out Out, err error) {
	response, err := sendJSON(ctx, c, method, path, in)
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&out)
	return out, err
}

// Open implements image.Blobs with the image store.
func (c *Client) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	response, err := c.do(ctx, request{method: http.MethodGet, path: BlobsPath + digest.String()})
	if hasCode(err, http.StatusNotFound) {
		return nil, fmt.Errorf("%w: %w", err, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// ReadIndex returns the newest index of the image store, and whether most control planes have it.
func (c *Client) ReadIndex(ctx context.Context) (index store.Index, isReplicated bool, err error) {
	response, err := call[Index](ctx, c, http.MethodGet, IndexPath, empty{})
	if err == nil {
		index, err = store.ParseIndex(response.Data)
	}
	return index, response.IsReplicated, err
}

// WriteIndex stores the index's next generation, and returns when most control planes have it. The blobs of added must
// have been uploaded.
func (c *Client) WriteIndex(ctx context.Context, index store.Index, added Upload) error {
	data, err := index.Marshal()
	if err == nil {
		_, err = call[empty](ctx, c, http.MethodPut, IndexPath, IndexUpdate{Index{Data: data}, added})
	}
	return err
}

// Backup takes a pre-upgrade backup on one control plane.
func (c *Client) Backup(ctx context.Context) (Backup, error) {
	return call[Backup](ctx, c, http.MethodPost, BackupsPath, empty{})
}
