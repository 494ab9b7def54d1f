package managementserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	parallelDiagnostics = 8
	diagnosticsTimeout  = 5 * time.Minute
)

// collectDiagnostics serves all nodes of a support bundle in one request, so that the history gets one entry.
func (s *server) collectDiagnostics(w http.ResponseWriter, r *http.Request, c *caller) error {
	ctx := r.Context()
	if err := c.requireNodeAccess(ctx, access.NodeAccess{Permission: access.ReadJournals, Action: "read the journals of all nodes"}); err != nil {
		return err
	}
	selected, err := readJSON[management.DiagnosticsRequest](w, r)
	if err != nil {
		return err
	}
	cluster, err := s.openForCommand(ctx, c, io.Discard)
	if err != nil {
		return err
	}
	// The nodes are reached over their links for remote access.
	links := s.newLinkClient(cluster.StoredRecord)
	defer links.close()
	text := fmt.Sprintf("yurtadm support-bundle (nodes: %s)", ui.JoinTruncated(selected.Nodes))
	ctx, finish := history.Track(history.WithCommand(ctx, history.Command{Text: string(remote.Printable([]byte(text))), LocalUser: selected.ClientUserAtHost}), cluster)
	history.Begin(ctx)

	w.Header().Set("Content-Type", "application/jsonl")
	var (
		group   errgroup.Group
		writing sync.Mutex
	)
	group.SetLimit(parallelDiagnostics)
	for _, name := range selected.Nodes {
		group.Go(func() (err error) {
			result := management.NodeDiagnostics{Node: name}
			if result.Files, err = links.collect(ctx, cluster, name); err != nil {
				result.Error = err.Error()
			}
			writing.Lock()
			defer writing.Unlock()
			return errors.Join(json.NewEncoder(w).Encode(result), http.NewResponseController(w).Flush())
		})
	}
	err = group.Wait()
	finish(err)
	_ = cluster.Close(err) // The client has gone.
	return nil
}

func (l linkClient) collect(ctx context.Context, cluster *session.Session, name string) ([]remote.File, error) {
	ctx, cancel := context.WithTimeout(ctx, diagnosticsTimeout)
	defer cancel()
	node, err := cluster.FindNode(ctx, name)
	if err != nil {
		return nil, err
	}
	linked, err := l.find(ctx, node)
	if err != nil {
		return nil, err
	}
	if pool := node.Labels[openyurt.NodePoolLabel]; pool != "" {
		history.NotePools(ctx, pool)
	}
	return linked.Diagnostics(ctx)
}
