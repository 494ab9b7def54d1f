package objects

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// RestoreRevokedNodes recreates the list of revoked nodes if it is missing. It uses the entries that the control
// planes have saved, because an empty list would give every revoked node access again.
func RestoreRevokedNodes(s *session.Session) *steps.Step {
	return &steps.Step{
		Name:    stepid.RestoreRevokedNodes.Named("restore revoked nodes (ConfigMap kube-system/" + nodeconfig.RevokedNodesConfigMap + ") from the control planes' copies"),
		Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			list := render.RevokedNodes()
			err := s.API.Get(ctx, client.ObjectKeyFromObject(list), list)
			return err == nil, client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, _ *session.Host) error { return createRevokedList(ctx, s) },
	}
}

func createRevokedList(ctx context.Context, s *session.Session) error {
	saved, err := ReadRevokedCopies(ctx, s.EtcdHosts())
	if err != nil {
		return err
	}
	list := render.RevokedNodes()
	list.Data = saved.Nodes
	return client.IgnoreAlreadyExists(s.API.Create(ctx, list))
}

// RevokedNodesCopy is the list of revoked nodes as control planes have saved it.
type RevokedNodesCopy struct {
	// Modified is the time of its last change. It is zero if no host has a copy.
	Modified time.Time
	Nodes    nodeconfig.RevokedNodes
}

// ReadRevokedCopies merges the control planes' copies. After an interrupted restore, the copy that the restore
// saved (PreRestoreFile) is treated as the newest, because the regular copy may have been overwritten with the
// backup's list.
func ReadRevokedCopies(ctx context.Context, controlPlanes []*session.Host) (RevokedNodesCopy, error) {
	regular, regularErr := readRevokedFiles(ctx, controlPlanes, revocation.SavedFile)
	beforeRestore, err := readRevokedFiles(ctx, controlPlanes, revocation.PreRestoreFile)
	return mergeRevoked(slices.Concat(regular, beforeRestore)), cmp.Or(regularErr, err)
}

// readRevokedFiles returns a copy for each host that has the file, oldest first.
func readRevokedFiles(ctx context.Context, controlPlanes []*session.Host, path string) (copies []RevokedNodesCopy, err error) {
	for _, h := range controlPlanes {
		out, err := host.Output(ctx, h.Conn, host.Script(`[ ! -e "$1" ] || { stat -c %Y "$1" && cat "$1"; }`, path))
		if err == nil && len(out) > 0 {
			var saved RevokedNodesCopy
			saved, err = parseRevokedCopy(out)
			copies = append(copies, saved)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: read %s: %w", h.Address, path, err)
		}
	}
	slices.SortStableFunc(copies, func(a, b RevokedNodesCopy) int { return a.Modified.Compare(b.Modified) })
	return copies, nil
}

func parseRevokedCopy(out []byte) (RevokedNodesCopy, error) {
	first, content, _ := bytes.Cut(out, []byte("\n"))
	modified, timeErr := strconv.ParseInt(string(first), 10, 64)
	nodes, err := revocation.Parse(content)
	return RevokedNodesCopy{time.Unix(modified, 0), nodes}, cmp.Or(timeErr, err)
}

// mergeRevoked merges copies, ordered from oldest to newest. It keeps the names from all of them, because a
// control plane that was down has an outdated list.
func mergeRevoked(copies []RevokedNodesCopy) RevokedNodesCopy {
	merged := RevokedNodesCopy{Nodes: nodeconfig.RevokedNodes{}}
	for _, saved := range copies {
		saved.mergeAsNewer(merged.Nodes)
		merged.Modified = saved.Modified
	}
	return merged
}

func (c RevokedNodesCopy) mergeAsNewer(list nodeconfig.RevokedNodes) {
	for name, entry := range c.Nodes {
		if older, known := list[name]; known {
			entry = mergeEntries(older, entry)
		}
		list[name] = entry
	}
}

// mergeEntries merges two entries for one node name. An entry lists the IDs of the certificates that are
// allowed for that name, and is empty if all are revoked.
//
// The entries' order comes from clocks, which may be wrong, so the order matters only if they are for different hosts.
// A name that either entry revokes stays revoked. Entries that share a certificate belong to the same host, which
// keeps all their certificates.
func mergeEntries(older, newer string) string {
	if older == "" || newer == "" {
		return ""
	}
	olderIDs, newerIDs := strings.Fields(older), strings.Fields(newer)
	if !sets.New(olderIDs...).HasAny(newerIDs...) {
		return newer
	}
	// Certificates are appended at the end of an entry, and removed from its start.
	if !slices.Contains(olderIDs, newerIDs[0]) {
		olderIDs, newerIDs = newerIDs, olderIDs
	}
	return strings.Join(append(olderIDs, lists.Filter(newerIDs, func(id string) bool { return !slices.Contains(olderIDs, id) })...), " ")
}

// Save writes the copy to a file on a control plane, with its modification time. It writes nothing if no host
// had a copy.
func (c RevokedNodesCopy) Save(ctx context.Context, h *session.Host, path string) error {
	data, err := revocation.Marshal(c.Nodes)
	if err != nil || c.Modified.IsZero() {
		return err
	}
	if err := h.Conn.Write(ctx, host.NewFile(path, 0o644, data)); err != nil {
		return err
	}
	return h.Conn.Run(ctx, host.Cmd("touch", "-d", "@"+strconv.FormatInt(c.Modified.Unix(), 10), path))
}

// MergeInto brings a backup's list up to date. backupTime is when the backup was taken.
func (c RevokedNodesCopy) MergeInto(list nodeconfig.RevokedNodes, backupTime time.Time) {
	copyIsOlder := c.Modified.Before(backupTime.Truncate(time.Second))
	for name, entry := range c.Nodes {
		switch inBackup, known := list[name]; {
		case known && copyIsOlder:
			list[name] = mergeEntries(entry, inBackup)
		case inBackup == "": // The name was revoked, or reused by a new host, after the backup.
			list[name] = entry
		default:
			list[name] = mergeEntries(inBackup, entry)
		}
	}
}
