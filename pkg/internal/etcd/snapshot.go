package etcd

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// Snapshot writes the database of the voting member on h to w. If that member has a leader, the snapshot holds
// every write acknowledged before the call. After an error, the data written to w must be discarded.
func Snapshot(ctx context.Context, h host.Host, w io.Writer) error {
	client, err := connect(ctx, h)
	if err != nil {
		return err
	}
	defer client.Close()
	memberStatus, err := getStatus(ctx, client)
	if err != nil {
		return err
	}
	if memberStatus.LeaderID != 0 {
		// A linearizable read returns once the member has applied all that is committed.
		readCtx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if _, err := client.Get(readCtx, "health"); err != nil {
			return fmt.Errorf("wait for etcd to catch up with its leader: %w", err)
		}
	}
	snapshot, err := client.Snapshot(ctx)
	if err == nil {
		defer snapshot.Close()
		err = copyAndVerify(w, snapshot)
	}
	if err != nil {
		return fmt.Errorf("take a snapshot of etcd: %w", err)
	}
	return nil
}

// copyAndVerify copies a stream that ends with the SHA-256 digest of the preceding data, and verifies that digest.
func copyAndVerify(w io.Writer, snapshot io.Reader) error {
	body := &checksumWriter{sum: sha256.New()}
	if _, err := io.Copy(io.MultiWriter(w, body), snapshot); err != nil {
		return err
	}
	if !bytes.Equal(body.sum.Sum(nil), body.tail) {
		return errors.New("it does not match the checksum that etcd sent with it: try again")
	}
	return nil
}

// checksumWriter hashes all but the last sha256.Size bytes, which it keeps in tail.
type checksumWriter struct {
	sum  hash.Hash
	tail []byte
}

func (a *checksumWriter) Write(p []byte) (int, error) {
	a.tail = append(a.tail, p...)
	body := max(0, len(a.tail)-sha256.Size)
	a.sum.Write(a.tail[:body])
	a.tail = append(a.tail[:0], a.tail[body:]...)
	return len(p), nil
}

// Restore is one attempt to create a new cluster from a snapshot. All members must use the same Restore.
type Restore struct {
	members []Member
	token   string
	// revisionBump is added to the revision of the snapshot.
	revisionBump int64
}

// NewRestore plans a cluster of members, which need only Name and PeerURLs, from a snapshot of the given age.
func NewRestore(members []Member, age time.Duration) Restore {
	// The revision must exceed every revision that clients have seen since the snapshot, even after an earlier restore
	// of it. So revisionBump grows with the snapshot's age, faster than etcd can create revisions, and has a margin for
	// clock skew.
	const margin, perMillisecond = 1_000_000_000, 100
	// A new --initial-cluster-token makes a new cluster ID, which keeps surviving members of the old cluster out.
	return Restore{members: members, token: rand.Text(), revisionBump: margin + perMillisecond*max(0, age.Milliseconds())}
}

// Args returns the etcdutl arguments that create one member's data directory, which must be empty or missing.
// All earlier revisions are marked as compacted, so every watcher must relist.
func (r Restore) Args(self Member, snapshot, dataDir string) []string {
	return []string{
		"snapshot", "restore", snapshot,
		"--data-dir=" + dataDir,
		"--name=" + self.Name,
		"--initial-advertise-peer-urls=" + strings.Join(self.PeerURLs, ","),
		"--initial-cluster=" + InitialCluster(r.members),
		"--initial-cluster-token=" + r.token,
		"--bump-revision=" + strconv.FormatInt(r.revisionBump, 10),
		"--mark-compacted",
	}
}
