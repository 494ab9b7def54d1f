// Package catalog keeps backups on a control plane's own disk.
//
// Each is a folder with the backup's file, its description, and a hard link to each blob that the
// image store had. So it costs no space for images until the store drops them.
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
	// inUseFile keeps a backup from being deleted until a restore has succeeded.
	inUseFile = "in-use"
	blobsDir  = "blobs"
)

// Kind says why a backup was taken. Each kind is rotated by itself.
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
	// Size is that of the backup's file, in bytes.
	Size int64 `json:"size"`
}

// stored is an Entry on one host.
type stored struct {
	Format int `json:"format"`
	// Sequence orders a host's backups, whatever its clock said.
	Sequence int `json:"sequence"`
	Entry
	inUse bool
}

// Catalog is the backups of one control plane.
type Catalog struct {
	Host host.Host
	// Dir holds the backups, and StoreDir is the image store.
	Dir, StoreDir string
}

// On returns the catalog of a control plane.
func On(h host.Host) Catalog {
	return Catalog{Host: h, Dir: nodeconfig.StateDir + "/backups", StoreDir: nodeconfig.StoreDir}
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

// list leaves out a folder that is damaged or of another format, so that is never deleted either.
func (c Catalog) list(ctx context.Context) ([]stored, error) {
	const script = `for dir in "$1"/*; do
	[ -s "$dir/` + backupFile + `" ] && entry=$(cat "$dir/` + entryFile + `" 2>/dev/null) || continue
	if [ -e "$dir/` + inUseFile + `" ]; then state=in-use; else state=free; fi
	printf '%s %s %s\n' "${dir##*/}" $state "$entry"
done`
	out, err := host.Output(ctx, c.Host, host.Script(script, c.Dir))
	if err != nil {
		return nil, fmt.Errorf("list the backups in %s: %w", c.Dir, err)
	}
	var all []stored
	for line := range strings.Lines(string(out)) {
		name, rest, _ := strings.Cut(line, " ")
		state, text, _ := strings.Cut(rest, " ")
		one := stored{inUse: state == "in-use"}
		if json.Unmarshal([]byte(text), &one) == nil && one.Format == format && one.Name == name && IsName(name) {
			all = append(all, one)
		}
	}
	slices.SortFunc(all, func(a, b stored) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return all, nil
}

// Last returns the time of the last backup of a kind among entries, or zero.
func Last(entries []Entry, kind Kind) time.Time {
	for _, entry := range slices.Backward(entries) {
		if entry.Kind == kind {
			return entry.Time
		}
	}
	return time.Time{}
}

// Open reads a backup into memory, so that no copy is left on the reader's disk.
func (c Catalog) Open(ctx context.Context, name string, keys backup.Keys) (*backup.Backup, error) {
	data, err := host.ReadFile(ctx, c.Host, path.Join(c.Dir, name, backupFile))
	if err != nil {
		return nil, err
	}
	return backup.Decode(ctx, name, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), keys)
}

// BlobDir returns where a backup keeps the blobs of the image store.
func (c Catalog) BlobDir(name string) string { return path.Join(c.Dir, name, blobsDir) }

// locked begins a script that excludes Hold and deletion from each other. $1 is the catalog's folder.
const locked = `cd "$1"; exec 9<.; flock 9
`

// Hold keeps a backup from being deleted, also across reboots, until Release. It returns a function
// that ends this hold, and leaves that of an earlier restore which has yet to succeed.
func (c Catalog) Hold(ctx context.Context, name string) (undo func(context.Context) error, err error) {
	mark := path.Join(c.Dir, name, inUseFile)
	made, err := host.Output(ctx, c.Host, host.Script(locked+`[ -e "$2" ] || { : >"$2"; sync "${2%/*}"; echo made; }`, c.Dir, mark))
	if err != nil {
		return nil, fmt.Errorf("keep the backup %s from being rotated: %w", name, err)
	}
	return func(ctx context.Context) error {
		if len(made) == 0 {
			return nil
		}
		return c.Host.Run(ctx, host.Cmd("rm", "-f", mark))
	}, nil
}

// Release ends every Hold.
func (c Catalog) Release(ctx context.Context) error {
	return c.Host.Run(ctx, host.Script(`rm -f "$1"/*/`+inUseFile, c.Dir))
}

// remove deletes a backup unless it is in use. The rename hides one that is half deleted.
func (c Catalog) remove(ctx context.Context, name string) error {
	const script = locked + `[ ! -e "$2/` + inUseFile + `" ] || exit 0
rm -rf .deleted; mv -T "$2" .deleted; rm -rf .deleted`
	return c.Host.Run(ctx, host.Script(script, c.Dir, name))
}
