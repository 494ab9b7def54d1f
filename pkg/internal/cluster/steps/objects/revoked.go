package objects

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/node/removed"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// RestoreRevoked creates the list of revoked nodes if the cluster lacks it. It has the entries that
// the control planes have saved, as an empty list would let every revoked node back in.
func RestoreRevoked(s *session.Session) *steps.Step {
	return &steps.Step{
		Name: "restore the revoked nodes, the ConfigMap kube-system/" + nodeconfig.RemovedConfigMap + ", from the control planes' copies",
		On:   steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			list := render.RevokedNodes()
			err := s.API.Get(ctx, client.ObjectKeyFromObject(list), list)
			return err == nil, client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, _ *session.Host) error { return createRevoked(ctx, s) },
	}
}

func createRevoked(ctx context.Context, s *session.Session) error {
	var copies []revokedCopy
	for _, h := range s.EtcdHosts() {
		out, err := host.Output(ctx, h.Conn, host.Script(`[ ! -e "$1" ] || { stat -c %Y "$1" && cat "$1"; }`, removed.SavedFile))
		var saved revokedCopy
		if err == nil && len(out) > 0 {
			saved, err = parseRevokedCopy(out)
		}
		if err != nil {
			return fmt.Errorf("%s: read %s: %w", h.Address, removed.SavedFile, err)
		}
		copies = append(copies, saved)
	}
	list := render.RevokedNodes()
	list.Data = mergeRevoked(copies)
	return client.IgnoreAlreadyExists(s.API.Create(ctx, list))
}

// revokedCopy is one control plane's list, and the Unix time of its last change.
type revokedCopy struct {
	modified int64
	nodes    nodeconfig.Removed
}

func parseRevokedCopy(out []byte) (saved revokedCopy, err error) {
	modified, content, _ := bytes.Cut(out, []byte("\n"))
	if saved.modified, err = strconv.ParseInt(string(modified), 10, 64); err == nil {
		saved.nodes, err = removed.Parse(content)
	}
	return saved, err
}

// mergeRevoked keeps every name, with its newest entry: a control plane that was down has an older list.
func mergeRevoked(copies []revokedCopy) nodeconfig.Removed {
	merged := nodeconfig.Removed{}
	for _, saved := range slices.SortedStableFunc(slices.Values(copies), func(a, b revokedCopy) int { return cmp.Compare(a.modified, b.modified) }) {
		maps.Copy(merged, saved.nodes)
	}
	return merged
}
