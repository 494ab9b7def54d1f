package objects

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/node/removed"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// RestoreRevoked creates the list of revoked nodes if the cluster lacks it. It has the entries that
// the control planes have saved, as an empty list would let every revoked node back in.
func RestoreRevoked(s *session.Session) *steps.Step {
	return &steps.Step{
		Name: stepid.RestoreRevokedNodes.Named("restore revoked nodes (ConfigMap kube-system/" + nodeconfig.RemovedConfigMap + ") from the control planes' copies"),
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
	saved, err := ReadRevokedCopies(ctx, s.EtcdHosts())
	if err != nil {
		return err
	}
	list := render.RevokedNodes()
	list.Data = saved.Nodes
	return client.IgnoreAlreadyExists(s.API.Create(ctx, list))
}

// RevokedCopy is the list of revoked nodes as control planes have saved it.
type RevokedCopy struct {
	// Modified is the time of its last change. It is zero if no host has a copy.
	Modified time.Time
	Nodes    nodeconfig.Removed
}

// ReadRevokedCopies merges the copies of some control planes. After a restore that was interrupted, the
// copy that it saved counts: the usual one may have followed the backup's list.
func ReadRevokedCopies(ctx context.Context, planes []*session.Host) (RevokedCopy, error) {
	var copies []RevokedCopy
	for _, path := range []string{removed.RestoreFile, removed.SavedFile} {
		for _, h := range planes {
			out, err := host.Output(ctx, h.Conn, host.Script(`[ ! -e "$1" ] || { stat -c %Y "$1" && cat "$1"; }`, path))
			if err == nil && len(out) > 0 {
				var saved RevokedCopy
				saved, err = parseRevokedCopy(out)
				copies = append(copies, saved)
			}
			if err != nil {
				return RevokedCopy{}, fmt.Errorf("%s: read %s: %w", h.Address, path, err)
			}
		}
		if len(copies) > 0 {
			break
		}
	}
	return mergeRevoked(copies), nil
}

func parseRevokedCopy(out []byte) (RevokedCopy, error) {
	first, content, _ := bytes.Cut(out, []byte("\n"))
	modified, timeErr := strconv.ParseInt(string(first), 10, 64)
	nodes, err := removed.Parse(content)
	return RevokedCopy{time.Unix(modified, 0), nodes}, cmp.Or(timeErr, err)
}

// mergeRevoked keeps every name, with its newest entry: a control plane that was down has an older list.
func mergeRevoked(copies []RevokedCopy) RevokedCopy {
	merged := RevokedCopy{Nodes: nodeconfig.Removed{}}
	for _, saved := range slices.SortedStableFunc(slices.Values(copies), func(a, b RevokedCopy) int { return a.Modified.Compare(b.Modified) }) {
		maps.Copy(merged.Nodes, saved.Nodes)
		merged.Modified = saved.Modified
	}
	return merged
}

// Save writes the copy to a file on a control plane, with its time. It writes none that no host had.
func (c RevokedCopy) Save(ctx context.Context, h *session.Host, path string) error {
	data, err := removed.Marshal(c.Nodes)
	if err != nil || c.Modified.IsZero() {
		return err
	}
	if err := h.Conn.Write(ctx, host.NewFile(path, 0o644, data)); err != nil {
		return err
	}
	return h.Conn.Run(ctx, host.Cmd("touch", "-d", "@"+strconv.FormatInt(c.Modified.Unix(), 10), path))
}

// MergeInto brings a list from an earlier time up to date. A copy that is older still only adds names.
func (c RevokedCopy) MergeInto(list nodeconfig.Removed, listed time.Time) {
	for name, credentials := range c.Nodes {
		if _, known := list[name]; !known || !c.Modified.Before(listed.Truncate(time.Second)) {
			list[name] = credentials
		}
	}
}
