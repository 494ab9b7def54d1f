package remotelink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

const (
	// findTimeout passes only for a link that is dead and not yet closed, or a control plane that is down.
	findTimeout         = 8 * time.Second
	maxHostInfoBytes    = 1 << 10
	maxDiagnosticsBytes = 32 << 20
)

// ErrNoLink means that a node responds through none of the servers, which are the control planes' ends of the links.
var ErrNoLink = errors.New("the node has no link to a control plane")

// Node is a client of one node, through the server that has its link.
type Node struct {
	// Host has the node's boot ID.
	remote.Host
	url       string
	transport http.RoundTripper
}

// Find asks all servers for a node at once. transport must use HTTP/2, and the certificate of nodeconfig.KubeletClientUser.
func Find(ctx context.Context, transport http.RoundTripper, servers []nodeconfig.Endpoint, name string) (*Node, error) {
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	found, failed := make(chan *Node, len(servers)), make(chan error, len(servers))
	for _, server := range servers {
		go func() {
			n := &Node{url: "https://" + server.String() + remote.NodesPath + url.PathEscape(name), transport: transport}
			var err error
			if n.Host, err = get[remote.Host](ctx, n, remote.HostPath, maxHostInfoBytes); err == nil {
				found <- n
			} else {
				failed <- fmt.Errorf("  %s: %w", server.Host, err)
			}
		}()
	}
	errs := []error{ErrNoLink}
	for range servers {
		select {
		case n := <-found:
			return n, nil
		case err := <-failed:
			errs = append(errs, err)
		}
	}
	return nil, errors.Join(errs...)
}

// Run is remote.Run on the node.
func (n *Node) Run(ctx context.Context, request remote.Request, streams remote.Streams) error {
	return remote.Run(ctx, func(ctx context.Context, body io.Reader) (io.ReadCloser, error) {
		return n.send(ctx, http.MethodPost, remote.SessionPath, body)
	}, request, streams)
}

// Diagnostics returns the node's files for a support bundle. The node chooses their names, so do not trust them.
func (n *Node) Diagnostics(ctx context.Context) ([]remote.File, error) {
	return get[[]remote.File](ctx, n, remote.DiagnosticsPath, maxDiagnosticsBytes)
}

func get[T any](ctx context.Context, n *Node, path string, limit int64) (value T, err error) {
	body, err := n.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return value, err
	}
	defer body.Close()
	err = json.NewDecoder(io.LimitReader(body, limit)).Decode(&value)
	return value, err
}

func (n *Node) send(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, n.url+path, body)
	if err != nil {
		return nil, err
	}
	response, err := n.transport.RoundTrip(request)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, errors.New("no response in time")
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusOK:
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 512))
	if len(text) == 0 {
		return nil, errors.New("the link has failed")
	}
	return nil, errors.New(strings.TrimSpace(string(remote.Printable(text))))
}
