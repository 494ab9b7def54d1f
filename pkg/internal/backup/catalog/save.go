package catalog

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

// partDir holds the backup that is being written.
const partDir = ".part"

// ErrNoSpace says that a backup would leave too little of the disk free.
var ErrNoSpace = errors.New("the disk has no room for a backup")

// NewEntry names a backup.
func NewEntry(kind Kind, info backup.Info, policy backup.Policy) Entry {
	var suffix [2]byte
	rand.Read(suffix[:])
	name := fmt.Sprintf("%s-%s-%x", kind, info.Time.UTC().Format("20060102T150405Z"), suffix)
	return Entry{Name: name, Kind: kind, Info: info, Encrypted: len(policy.Recipients) > 0}
}

// Save adds a backup, and then deletes the oldest of its kind beyond those that the policy keeps. The
// caller holds the host's lock.
func (c Catalog) Save(ctx context.Context, entry Entry, policy backup.Policy, write func(io.Writer) error) error {
	if err := c.Host.Run(ctx, host.Script(`mkdir -p "$1"; chmod 700 "$1"; cd "$1"; rm -rf .deleted `+partDir, c.Dir)); err != nil {
		return err
	}
	existing, err := c.list(ctx)
	if err != nil {
		return err
	}
	next := stored{Format: format, Sequence: 1, Entry: entry}
	if len(existing) > 0 {
		next.Sequence += existing[len(existing)-1].Sequence
	}
	room, err := c.makeRoom(ctx, existing)
	if err == nil {
		next.Size, err = c.receive(ctx, room, write)
	}
	if err == nil {
		err = c.commit(ctx, next)
	}
	if err != nil {
		return errors.Join(err, c.Host.Run(ctx, host.Cmd("rm", "-rf", path.Join(c.Dir, partDir))))
	}
	return c.rotate(ctx, entry.Kind, policy.WithDefaults().Keep)
}

// surplus returns the backups that have at least keep later ones of their kind, oldest first.
func surplus(all []stored, keep int) (old []stored) {
	later := map[Kind]int{}
	for _, one := range slices.Backward(all) {
		if later[one.Kind]++; later[one.Kind] > keep && !one.inUse {
			old = append(old, one)
		}
	}
	slices.Reverse(old)
	return old
}

func (c Catalog) rotate(ctx context.Context, kind Kind, keep int) error {
	all, err := c.list(ctx)
	for _, old := range surplus(all, keep) {
		if old.Kind == kind {
			err = errors.Join(err, c.remove(ctx, old.Name))
		}
	}
	return err
}

// makeRoom deletes old backups until one of twice the last one's size fits. The last of each kind
// stays in any case. It returns the bytes that may be written.
func (c Catalog) makeRoom(ctx context.Context, existing []stored) (int64, error) {
	for _, old := range surplus(existing, 1) {
		room, err := host.SpareBytes(ctx, c.Host, c.Dir)
		if err != nil || room >= 2*existing[len(existing)-1].Size {
			return room, err
		}
		if err := c.remove(ctx, old.Name); err != nil {
			return 0, err
		}
	}
	return host.SpareBytes(ctx, c.Host, c.Dir)
}

// limitedWriter counts what it is given, and refuses more than its limit.
type limitedWriter struct{ written, limit int64 }

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.written += int64(len(p)); w.written > w.limit {
		return 0, ErrNoSpace
	}
	return len(p), nil
}

// receive streams a backup to the host, and checks that all of it arrived.
func (c Catalog) receive(ctx context.Context, room int64, write func(io.Writer) error) (size int64, err error) {
	limit, sum := &limitedWriter{limit: room}, sha256.New()
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		written <- write(io.MultiWriter(limit, sum, w))
		w.Close()
	}()
	cmd := host.Script(`umask 077; mkdir "$1"; cat >"$1/$2"; sha256sum <"$1/$2"`, path.Join(c.Dir, partDir), backupFile)
	cmd.Stdin = r
	arrived, err := host.Output(ctx, c.Host, cmd)
	r.Close()
	switch writeErr := <-written; {
	case err != nil:
		return 0, err
	case errors.Is(writeErr, ErrNoSpace):
		return 0, fmt.Errorf("%w: free some space in %s", ErrNoSpace, c.Dir)
	case writeErr != nil:
		return 0, writeErr
	case !strings.HasPrefix(string(arrived), hex.EncodeToString(sum.Sum(nil))):
		return 0, fmt.Errorf("the backup was damaged on its way to %s", c.Dir)
	}
	return limit.written, nil
}

// commit gives the backup its name, which mv refuses if that is taken. Blobs cannot be linked from a
// store on a disk of its own, and a restore then has only those that the store still holds.
func (c Catalog) commit(ctx context.Context, entry stored) error {
	const script = `cd "$1/` + partDir + `"
printf '%s\n' "$3" >` + entryFile + `
mkdir ` + blobsDir + `
find "$4" -type f ! -name '.*' -exec ln -t ` + blobsDir + ` {} + 2>/dev/null || true
sync ` + backupFile + ` ` + entryFile + ` ` + blobsDir + ` .
cd ..; mv -T ` + partDir + ` "$2"; sync . ..`
	text, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	return c.Host.Run(ctx, host.Script(script, c.Dir, entry.Name, string(text), store.BlobDir(c.StoreDir)))
}
