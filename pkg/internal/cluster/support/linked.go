package support

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/bundle"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// nodeAt returns the name of the node at an address of the spec, or "".
func nodeAt(s *session.Session, address string) string {
	if s.StoredRecord == nil || s.StoredRecord.HostEntry(address) == nil {
		return ""
	}
	return s.StoredRecord.HostEntry(address).Node
}

// addLinkedNodes collects diagnostics from the nodes of a pool, or of all pools, that SSH has not reached. It uses their
// links for remote access, and returns the nodes that have responded.
func addLinkedNodes(ctx context.Context, s *session.Session, w *bundle.Writer, pool string, reached []*session.Host) sets.Set[string] {
	collected := sets.New[string]()
	missing, err := listOtherNodes(ctx, s, pool, reached)
	var api *management.Client
	if err == nil && len(missing) > 0 {
		api, err = s.Management(ctx)
	}
	if api != nil {
		err = api.CollectDiagnostics(ctx, management.DiagnosticsRequest{Nodes: sets.List(missing), ClientUserAtHost: history.LocalUser()}, func(result management.NodeDiagnostics) {
			if missing.Has(result.Node) && addNode(w, result) {
				collected.Insert(result.Node)
			}
		})
	}
	if unresponsive := sets.List(missing.Difference(collected)); err != nil {
		s.Out.Warn("the bundle lacks the logs of nodes without SSH: " + failure.FirstLine(err))
	} else if len(unresponsive) > 0 {
		s.Out.Warn(fmt.Sprintf("the bundle has no logs of %s; nodes/NAME/error.txt in it has the cause", ui.JoinTruncated(unresponsive)))
	}
	return collected
}

func listOtherNodes(ctx context.Context, s *session.Session, pool string, reached []*session.Host) (sets.Set[string], error) {
	var options []client.ListOption
	if pool != "" {
		options = append(options, client.MatchingLabels{openyurt.NodePoolLabel: pool})
	}
	var nodes corev1.NodeList
	err := s.API.List(ctx, &nodes, options...)
	names := sets.New[string]()
	for _, node := range nodes.Items {
		names.Insert(node.Name)
	}
	for _, h := range reached {
		names.Delete(nodeAt(s, h.Address))
	}
	return names, err
}

// addNode takes only the files that this yurtadm knows, so that a node cannot choose a path in the archive.
func addNode(w *bundle.Writer, result management.NodeDiagnostics) (hasResponded bool) {
	dir := path.Join("nodes", result.Node)
	if result.Error != "" {
		w.Add(dir+"/error.txt", nil, errors.New(result.Error))
		return false
	}
	for _, diagnostic := range remote.Diagnostics() {
		i := slices.IndexFunc(result.Files, func(file remote.File) bool { return file.Name == diagnostic.Name })
		if i < 0 {
			continue
		}
		var incomplete error
		if result.Files[i].Error != "" {
			incomplete = errors.New(result.Files[i].Error)
		}
		w.Add(dir+"/"+diagnostic.Name, []byte(result.Files[i].Text), incomplete)
	}
	return true
}
