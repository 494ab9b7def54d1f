package wipe

import (
	"context"
	"path"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/localvolume"
)

// Volume is the data of a local volume on a host.
type Volume struct {
	// Claim is NAMESPACE/NAME. Dir has its symlinks resolved.
	Claim, Dir string
	// Missing is true if Dir does not exist, for example because its disk is not mounted.
	Missing bool
	// InWipedDir is true if a symlink has put Dir into a directory that a reset empties.
	InWipedDir bool
}

// Volumes are a host's local volumes, found through the entries in one directory.
type Volumes struct {
	host       host.Host
	volumesDir string
}

// VolumesOf returns a host's local volumes.
func VolumesOf(h host.Host) Volumes { return Volumes{h, localvolume.DefaultDir} }

// List needs no API server, and changes nothing.
func (v Volumes) List(ctx context.Context) (volumes []Volume, err error) {
	// paths.sh defines the shell functions, and $cluster_dirs and $runtime_dirs: the directories that a reset empties.
	const script = `for entry in "$1"/pvc-*; do
	[ -d "$entry" ] || [ -L "$entry" ] || continue
	dir=$(resolve_path "$entry") state=kept
	[ "${dir##*/}" = "${entry##*/}" ] || continue
	for wiped in $cluster_dirs $runtime_dirs; do
		case $dir in "$(resolve_path "$wiped")"/*) state=wiped ;; esac
	done
	[ -d "$dir" ] || state=missing
	printf '%s %s\0' "$state" "$dir"
done`
	out, err := host.Output(ctx, v.host, host.Script(pathsScript+script, v.volumesDir))
	for line := range strings.SplitSeq(string(out), "\x00") {
		state, dir, _ := strings.Cut(line, " ")
		if claim := localvolume.ClaimOf(dir); claim != "" {
			volumes = append(volumes, Volume{Claim: claim, Dir: dir, Missing: state == "missing", InWipedDir: state == "wiped"})
		}
	}
	return volumes, err
}

// Delete deletes the data of these volumes. Their pods must have stopped.
func (v Volumes) Delete(ctx context.Context, volumes []Volume) error {
	const script = `for mount_point in $(list_mounts "$1"); do
	lines "$(printf %b "$mount_point") is still mounted, so $1 was not removed" "unmount it, and reset the host again" >&2
	exit 1
done
rm -rf --one-file-system "$1"
rm -f "$2"`
	for _, volume := range volumes {
		if err := v.host.Run(ctx, host.Script(pathsScript+script, volume.Dir, path.Join(v.volumesDir, path.Base(volume.Dir)))); err != nil {
			return err
		}
	}
	return nil
}
