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
// caller holds the host's lock. write is called again if older backups had to make room.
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
	next.Size, err = c.receive(ctx, write)
	if errors.Is(err, ErrNoSpace) {
		if err = c.makeRoom(ctx, surplus(existing, 1), next.Size); err == nil {
			next.Size, err = c.receive(ctx, write)
		}
	}
	if err == nil {
		err = c.commit(ctx, next)
	}
	if err != nil {
		return errors.Join(err, c.removePart(ctx))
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

func (c Catalog) noSpace() error { return fmt.Errorf("%w: free some space in %s", ErrNoSpace, c.Dir) }

// makeRoom deletes the first of some backups until one of the given size fits, with a little to spare
// for what etcd has gained since. It deletes none if all of them would not be enough.
func (c Catalog) makeRoom(ctx context.Context, old []stored, size int64) error {
	if err := c.removePart(ctx); err != nil {
		return err
	}
	room, err := host.SpareBytes(ctx, c.Host, c.Dir)
	if err != nil {
		return err
	}
	freed, err := c.bytesOnlyIn(ctx, old)
	if err != nil {
		return err
	}
	needed := size + size/20
	if room+freed < needed {
		return c.noSpace()
	}
	for ; len(old) > 0 && room < needed; old = old[1:] {
		if err := c.remove(ctx, old[0].Name); err != nil {
			return err
		}
		if room, err = host.SpareBytes(ctx, c.Host, c.Dir); err != nil {
			return err
		}
	}
	return nil
}

// bytesOnlyIn returns what deleting some backups would free: their files, and the blobs that nothing else links to.
func (c Catalog) bytesOnlyIn(ctx context.Context, backups []stored) (total int64, err error) {
	var dirs []string
	for _, one := range backups {
		total, dirs = total+one.Size, append(dirs, one.Name)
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

// limitedWriter counts what it is given, and drops all from the write that would exceed its limit.
type limitedWriter struct {
	to           io.Writer
	given, limit int64
}

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.given += int64(len(p)); w.given > w.limit {
		return len(p), nil
	}
	return w.to.Write(p)
}

// receive streams a backup to the host, and checks that all of it arrived. It also returns the size of
// one that does not fit.
func (c Catalog) receive(ctx context.Context, write func(io.Writer) error) (size int64, err error) {
	room, err := host.SpareBytes(ctx, c.Host, c.Dir)
	if err != nil {
		return 0, err
	}
	r, w := io.Pipe()
	sum, written := sha256.New(), make(chan error, 1)
	limited := &limitedWriter{to: io.MultiWriter(sum, w), limit: room}
	go func() {
		written <- write(limited)
		w.Close()
	}()
	cmd := host.Script(`umask 077; mkdir "$1"; cat >"$1/$2"; sha256sum <"$1/$2"`, path.Join(c.Dir, partDir), backupFile)
	cmd.Stdin = r
	arrived, err := host.Output(ctx, c.Host, cmd)
	r.Close()
	switch writeErr := <-written; {
	case writeErr == nil && limited.given > room: // A disk that is full may even have refused the folder.
		return limited.given, c.noSpace()
	case err != nil:
		return 0, err
	case writeErr != nil:
		return 0, writeErr
	case !strings.HasPrefix(string(arrived), hex.EncodeToString(sum.Sum(nil))):
		return 0, fmt.Errorf("the backup was damaged on its way to %s", c.Dir)
	}
	return limited.given, nil
}

func (c Catalog) removePart(ctx context.Context) error {
	return c.Host.Run(ctx, host.Cmd("rm", "-rf", path.Join(c.Dir, partDir)))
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
