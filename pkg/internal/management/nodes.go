package management

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

// The paths of remote access, below nodeconfig.ManagementPath.
const (
	NodesPath       = "nodes/" // and a name, and remote.HostPath or remote.SessionPath
	DiagnosticsPath = "diagnostics"
)

// DiagnosticsRequest selects the nodes of a support bundle.
type DiagnosticsRequest struct {
	Nodes []string `json:"nodes"`
	// ClientUserAtHost is USER@HOST, for the history. Nothing verifies it.
	ClientUserAtHost string `json:"client,omitempty"`
}

// NodeDiagnostics is one line of the response to a DiagnosticsRequest.
type NodeDiagnostics struct {
	Node  string        `json:"node"`
	Files []remote.File `json:"files,omitempty"`
	Error string        `json:"error,omitempty"`
}

// explainNotFound replaces the response to a path that the control plane does not know.
func explainNotFound(err error) error {
	if hasCode(err, http.StatusNotFound) {
		return errors.New("the cluster's image is too old to have remote access\nrun yurtadm upgrade --all, with an image from this yurtadm version")
	}
	return err
}

// RunOnNode is remote.Run on a node.
func (c *Client) RunOnNode(ctx context.Context, node string, session remote.Request, streams remote.Streams) error {
	return remote.Run(ctx, func(ctx context.Context, body io.Reader) (io.ReadCloser, error) {
		response, err := c.do(ctx, request{method: http.MethodPost, path: NodesPath + url.PathEscape(node) + remote.SessionPath, body: body})
		if err != nil {
			return nil, explainNotFound(err)
		}
		return response.Body, nil
	}, session, streams)
}

// DescribeHost asks a node over its link. It requires the right to reboot the node.
func (c *Client) DescribeHost(ctx context.Context, node string) (remote.Host, error) {
	host, err := call[remote.Host](ctx, c, http.MethodGet, NodesPath+url.PathEscape(node)+remote.HostPath, empty{})
	return host, explainNotFound(err)
}

// CollectDiagnostics calls receive once for each node, in no particular order.
func (c *Client) CollectDiagnostics(ctx context.Context, selected DiagnosticsRequest, receive func(NodeDiagnostics)) error {
	response, err := sendJSON(ctx, c, http.MethodPost, DiagnosticsPath, selected)
	if err != nil {
		return explainNotFound(err)
	}
	defer response.Body.Close()
	for lines := json.NewDecoder(response.Body); ; {
		var result NodeDiagnostics
		if err := lines.Decode(&result); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the connection to the control plane was lost: %w", err)
		}
		receive(result)
	}
}
