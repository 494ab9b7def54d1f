package wipe

import (
	"context"
	"fmt"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// recordPlainFilesScript adds the paths in its input to the list $1, and backs up the host's own files under $2. It
// must match the package node/plainfiles, with which yurt-node writes the same list. $3 is the list's first line.
const recordPlainFilesScript = `list=$1 backups=$2
mkdir -p "${list%/*}"
if [ -e "$list" ]; then cat "$list"; else printf '%s\n' "$3"; fi >"$list.new"
while IFS= read -r file; do
	! grep -qxF "$file" "$list.new" || continue
	rm -f "$backups$file"
	if [ -L "$file" ] || [ -f "$file" ]; then
		(umask 077; mkdir -p "$backups${file%/*}")
		cp -aT "$file" "$backups$file"
	fi
	printf '%s\n' "$file" >>"$list.new"
done
sync -f "$list.new"
mv -fT "$list.new" "$list"
sync "${list%/*}"`

// RecordPlainFiles records on a host that yurtadm will install files at these paths, and backs up what is there, so
// that a reset restores it. It must be called after SaveHostState.
func RecordPlainFiles(ctx context.Context, h host.Host, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	script := host.Script(recordPlainFilesScript, nodeconfig.PlainFilesList, nodeconfig.PlainFileBackups, nodeconfig.PlainFilesFormat)
	script.Stdin = strings.NewReader(strings.Join(paths, "\n") + "\n")
	if err := h.Run(ctx, script); err != nil {
		return fmt.Errorf("back up the files that the image replaces: %w", err)
	}
	return nil
}
