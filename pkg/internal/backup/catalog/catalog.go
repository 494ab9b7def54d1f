// Package catalog stores backups on a control plane's own disk.
//
// Each backup is a directory with the backup file, its description, and a hard link to each blob that the
// image store had at that time. So images take no extra space until the store deletes them.
package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	format = 1

	backupFile = "cluster.backup"
	entryFile  = "backup.json"
	// inUseFile is a marker file that keeps a backup from being deleted until a restore has succeeded.
	inUseFile = "in-use"
	blobsDir  = "blobs"
)

// Kind is the reason why a backup was taken. Each kind is rotated separately.
type Kind string

// The kinds of backup.
const (
	Scheduled  Kind = "scheduled"
	PreUpgrade Kind = "pre-upgrade"
)

var namePattern = regexp.MustCompile(`^(scheduled|pre-upgrade)-\d{8}T\d{6}Z-[0-9a-f]{4}$`)

// IsName reports whether text has the form of a backup's name.
func IsName(text string) bool { return namePattern.MatchString(text) }

// Entry describes a backup.
type Entry struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	backup.Info
	Encrypted bool `json:"encrypted"`
	// Size is the size of the backup file, in bytes.
	Size int64 `json:"size"`
}

// storedEntry is an Entry on one host.
type storedEntry struct {
	Format int `json:"format"`
	// Sequence orders a host's backups, independently of its clock.
	Sequence int `json:"sequence"`
	Entry
	neededByRestore bool
}

// Catalog is the backups of one control plane.
type Catalog struct {
	Host host.Host
	// Dir holds the backups, and ImageStoreDir is the image store.
	Dir, ImageStoreDir string
}

// New returns the catalog of a control plane.
func New(h host.Host) Catalog {
	return Catalog{Host: h, Dir: nodeconfig.StateDir + "/backups", ImageStoreDir: nodeconfig.StoreDir}
}

// List returns the backups in the order in which they were taken.
func (c Catalog) List(ctx context.Context) ([]Entry, error) {
	all, err := c.list(ctx)
	entries := make([]Entry, len(all))
	for i := range all {
		entries[i] = all[i].Entry
	}
	return entries, err
}

// list skips a directory that is corrupt or has another format, so rotation never deletes it.
func (c Catalog) list(ctx context.Context) ([]storedEntry, error) {
	const script = `for dir in "$1"/*; do
	[ -s "$dir/` + backupFile + `" ] && entry=$(cat "$dir/` + entryFile + `" 2>/dev/null) || continue
	if [ -e "$dir/` + inUseFile + `" ]; then state=in-use; else state=free; fi
	printf '%s %s %s\n' "${dir##*/}" $state "$entry"
done`
	out, err := host.Output(ctx, c.Host, host.Script(script, c.Dir))
	if err != nil {
		return nil, fmt.Errorf("list the backups in %s: %w", c.Dir, err)
	}
	var all []storedEntry
	for line := range strings.Lines(string(out)) {
		name, rest, _ := strings.Cut(line, " ")
		state, text, _ := strings.Cut(rest, " ")
		item := storedEntry{neededByRestore: state == "in-use"}
		if json.Unmarshal([]byte(text), &item) == nil && item.Format == format && item.Name == name && IsName(name) {
			all = append(all, item)
		}
	}
	slices.SortFunc(all, func(a, b storedEntry) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return all, nil
}

// LastTime returns the time of the last backup of a kind among entries, or zero.
func LastTime(entries []Entry, kind Kind) time.Time {
	for _, entry := range slices.Backward(entries) {
		if entry.Kind == kind {
			return entry.Time
		}
	}
	return time.Time{}
}

// Open reads a backup into memory, so that no copy is left on the local disk.
func (c Catalog) Open(ctx context.Context, name string, keys backup.DecryptionKeys) (*backup.Backup, error) {
	data, err := host.ReadFile(ctx, c.Host, path.Join(c.Dir, name, backupFile))
	if err != nil {
		return nil, err
	}
	return backup.Decode(ctx, name, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), keys)
}

// BlobDir returns where a backup keeps the blobs of the image store.
func (c Catalog) BlobDir(name string) string { return path.Join(c.Dir, name, blobsDir) }

// lockScript is a script prefix that serializes Protect and deletion. $1 is the catalog's directory.
const lockScript = `cd "$1"; exec 9<.; flock 9
`

// Protect prevents the deletion of a backup, even across reboots, until UnprotectAll. The returned function
// undoes only this call: protection set by an earlier, unfinished restore stays.
func (c Catalog) Protect(ctx context.Context, name string) (undo func(context.Context) error, err error) {
	markerFile := path.Join(c.Dir, name, inUseFile)
	created, err := host.Output(ctx, c.Host, host.Script(lockScript+`[ -e "$2" ] || { : >"$2"; sync "${2%/*}"; echo made; }`, c.Dir, markerFile))
	if err != nil {
		return nil, fmt.Errorf("protect the backup %s from rotation: %w", name, err)
	}
	return func(ctx context.Context) error {
		if len(created) == 0 {
			return nil
		}
		return c.Host.Run(ctx, host.Cmd("rm", "-f", markerFile))
	}, nil
}

// UnprotectAll undoes every Protect.
func (c Catalog) UnprotectAll(ctx context.Context) error {
	return c.Host.Run(ctx, host.Script(`rm -f "$1"/*/`+inUseFile, c.Dir))
}

// remove deletes a backup unless it is in use. The rename hides a partly deleted backup.
func (c Catalog) remove(ctx context.Context, name string) error {
	const script = lockScript + `[ ! -e "$2/` + inUseFile + `" ] || exit 0
rm -rf .deleted; mv -T "$2" .deleted; rm -rf .deleted`
	return c.Host.Run(ctx, host.Script(script, c.Dir, name))
}
