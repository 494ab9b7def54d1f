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

// partialDir holds the backup that is being written.
const partialDir = ".part"

// ErrNoSpace means that a backup would leave too little free disk space.
var ErrNoSpace = errors.New("not enough disk space for a backup")

// NewEntry returns the description of a new backup, with a unique name.
func NewEntry(kind Kind, info backup.Info, policy backup.Policy) Entry {
	var suffix [2]byte
	rand.Read(suffix[:])
	name := fmt.Sprintf("%s-%s-%x", kind, info.Time.UTC().Format("20060102T150405Z"), suffix)
	return Entry{Name: name, Kind: kind, Info: info, Encrypted: len(policy.Recipients) > 0}
}

// Save adds a backup, and then deletes the oldest ones of its kind that exceed the policy's limit. The caller must hold
// the host's lock file (nodeconfig.LockFile). write is called again if older backups had to be deleted to free space.
func (c Catalog) Save(ctx context.Context, entry Entry, policy backup.Policy, write func(io.Writer) error) error {
	// An interrupted removal of a backup leaves the directory .deleted behind.
	if err := c.Host.Run(ctx, host.Script(`mkdir -p "$1"; chmod 700 "$1"; cd "$1"; rm -rf .deleted `+partialDir, c.Dir)); err != nil {
		return err
	}
	existing, err := c.list(ctx)
	if err != nil {
		return err
	}
	next := storedEntry{Format: format, Sequence: 1, Entry: entry}
	if len(existing) > 0 {
		next.Sequence += existing[len(existing)-1].Sequence
	}
	next.Size, err = c.upload(ctx, write)
	if errors.Is(err, ErrNoSpace) {
		if err = c.deleteOldUntilFits(ctx, oldBackups(existing, 1), next.Size); err == nil {
			next.Size, err = c.upload(ctx, write)
		}
	}
	if err == nil {
		err = c.commit(ctx, next)
	}
	if err != nil {
		return errors.Join(err, c.removePartialBackup(ctx))
	}
	return c.rotate(ctx, entry.Kind, policy.WithDefaults().Keep)
}

// oldBackups returns the backups that have at least keep newer ones of their kind, oldest first.
func oldBackups(all []storedEntry, keep int) (old []storedEntry) {
	later := map[Kind]int{}
	for _, item := range slices.Backward(all) {
		if later[item.Kind]++; later[item.Kind] > keep && !item.neededByRestore {
			old = append(old, item)
		}
	}
	slices.Reverse(old)
	return old
}

func (c Catalog) rotate(ctx context.Context, kind Kind, keep int) error {
	all, err := c.list(ctx)
	for _, old := range oldBackups(all, keep) {
		if old.Kind == kind {
			err = errors.Join(err, c.remove(ctx, old.Name))
		}
	}
	return err
}

func (c Catalog) noSpaceError() error {
	return fmt.Errorf("%w: free some space in %s", ErrNoSpace, c.Dir)
}

// deleteOldUntilFits deletes backups from the start of old until one of the given size fits, with a margin for etcd's
// growth. It deletes nothing if deleting all of them would not be enough.
func (c Catalog) deleteOldUntilFits(ctx context.Context, old []storedEntry, size int64) error {
	if err := c.removePartialBackup(ctx); err != nil {
		return err
	}
	available, err := host.UsableBytes(ctx, c.Host, c.Dir)
	if err != nil {
		return err
	}
	freed, err := c.reclaimableBytes(ctx, old)
	if err != nil {
		return err
	}
	needed := size + size/20
	if available+freed < needed {
		return c.noSpaceError()
	}
	for ; len(old) > 0 && available < needed; old = old[1:] {
		if err := c.remove(ctx, old[0].Name); err != nil {
			return err
		}
		if available, err = host.UsableBytes(ctx, c.Host, c.Dir); err != nil {
			return err
		}
	}
	return nil
}

// reclaimableBytes returns what deleting some backups would free: their files, and the blobs that nothing else links to.
func (c Catalog) reclaimableBytes(ctx context.Context, backups []storedEntry) (total int64, err error) {
	var dirs []string
	for _, item := range backups {
		total, dirs = total+item.Size, append(dirs, item.Name)
	}
	const script = `cd "$1"; shift
for dir in "$@"; do [ ! -d "$dir/` + blobsDir + `" ] || find "$dir/` + blobsDir + `" -type f -exec stat -c '%i %h %s' {} +; done`
	out, err := host.Output(ctx, c.Host, host.Script(script, append([]string{c.Dir}, dirs...)...))
	if err != nil {
		return 0, err
	}
	seen := map[uint64]int{}
	for line := range strings.Lines(string(out)) {
		var (
			inode uint64
			links int
			size  int64
		)
		if _, err := fmt.Sscan(line, &inode, &links, &size); err != nil {
			return 0, fmt.Errorf("read the sizes of the backups in %s: %w", c.Dir, err)
		}
		if seen[inode]++; seen[inode] == links {
			total += size
		}
	}
	return total, nil
}

// limitedWriter counts all bytes, and discards every write from the first one that exceeds its limit.
type limitedWriter struct {
	to           io.Writer
	total, limit int64
}

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.total += int64(len(p)); w.total > w.limit {
		return len(p), nil
	}
	return w.to.Write(p)
}

// upload streams a backup to the host, and checks that all of it arrived. It also returns the backup's size if the disk
// has too little space for it.
func (c Catalog) upload(ctx context.Context, write func(io.Writer) error) (size int64, err error) {
	available, err := host.UsableBytes(ctx, c.Host, c.Dir)
	if err != nil {
		return 0, err
	}
	r, w := io.Pipe()
	sum, written := sha256.New(), make(chan error, 1)
	limited := &limitedWriter{to: io.MultiWriter(sum, w), limit: available}
	go func() {
		written <- write(limited)
		w.Close()
	}()
	cmd := host.Script(`umask 077; mkdir "$1"; cat >"$1/$2"; sha256sum <"$1/$2"`, path.Join(c.Dir, partialDir), backupFile)
	cmd.Stdin = r
	checksum, err := host.Output(ctx, c.Host, cmd)
	r.Close()
	switch writeErr := <-written; {
	case writeErr == nil && limited.total > available: // On a full disk, even mkdir may have failed.
		return limited.total, c.noSpaceError()
	case err != nil:
		return 0, err
	case writeErr != nil:
		return 0, writeErr
	case !strings.HasPrefix(string(checksum), hex.EncodeToString(sum.Sum(nil))):
		return 0, fmt.Errorf("the backup was corrupted during the transfer to %s: checksum mismatch", c.Dir)
	}
	return limited.total, nil
}

func (c Catalog) removePartialBackup(ctx context.Context) error {
	return c.Host.Run(ctx, host.Cmd("rm", "-rf", path.Join(c.Dir, partialDir)))
}

// commit renames the backup to its final name. mv fails if that name exists. Blobs cannot be hard-linked from
// a store on another file system, and a restore can then use only the blobs that the store still has.
func (c Catalog) commit(ctx context.Context, entry storedEntry) error {
	const script = `cd "$1/` + partialDir + `"
printf '%s\n' "$3" >` + entryFile + `
mkdir ` + blobsDir + `
find "$4" -type f ! -name '.*' -exec ln -t ` + blobsDir + ` {} + 2>/dev/null || true
sync ` + backupFile + ` ` + entryFile + ` ` + blobsDir + ` .
cd ..; mv -T ` + partialDir + ` "$2"; sync . ..`
	text, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	return c.Host.Run(ctx, host.Script(script, c.Dir, entry.Name, string(text), store.BlobDir(c.ImageStoreDir)))
}
