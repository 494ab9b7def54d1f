package host

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"path"
)

// Files are sent on the standard input of the command that writes them, and small ones share one command. That
// takes fewer round trips than SFTP, which is used for large files that are Resumable.
const (
	uploadBatchBytes = 1 << 20
	// A single argument, and therefore the command line, is limited to 128 KiB.
	batchFiles = 50
)

// writeFilesScript writes each file to a temporary file, verifies and renames that, and prints a dot. It also
// removes temporary files that a power failure left.
const writeFilesScript = `trap 'rm -f "$temp"' EXIT
commit() {
	path=$1 temp=$2 mode=$3 sum=$4 size=$5
	umask 022
	[ -d "${path%/*}/" ] || mkdir -p "${path%/*}/"
	umask 077
	for old in "${temp%.*.part}".????????.part; do [ ! -e "$old" ] || rm -f "$old"; done
	dd of="$temp" bs=64K count="$size" iflag=count_bytes,fullblock status=none
	if [ "$(sha256sum <"$temp")" != "$sum  -" ]; then
		echo "checksum mismatch after upload, expected sha256:$sum" >&2
		exit 1
	fi
	chmod "$mode" "$temp"
	sync "$temp"
	mv -fT "$temp" "$path"
	sync "${path%/*}/"
}
while [ $# -gt 0 ]; do commit "$@"; printf .; shift 5; done`

// write implements Host.Write with Host.Run.
func write(ctx context.Context, h Host, files []File) error {
	for len(files) > 0 {
		count := 1
		for size := files[0].Size; count < min(len(files), batchFiles) && size+files[count].Size < uploadBatchBytes; count++ {
			size += files[count].Size
		}
		if failed, err := writeBatch(ctx, h, files[:count]); err != nil {
			return &fs.PathError{Op: "write", Path: files[failed].Path, Err: err}
		}
		files = files[count:]
	}
	return nil
}

func writeBatch(ctx context.Context, h Host, files []File) (failed int, _ error) {
	commit := Script(writeFilesScript)
	var input []io.Reader
	for i, file := range files {
		content, err := file.content()
		if err != nil {
			return i, err
		}
		defer content.Close()
		input = append(input, content)
		// The name is random, because this script from a lost connection may still be deleting its temporary file.
		temp := tempPath(file.Path, rand.Text())
		commit.Args = append(commit.Args, file.Path, temp, fmt.Sprintf("%o", file.Mode.Perm()), file.SHA256, fmt.Sprint(file.Size))
	}
	commit.Stdin = io.MultiReader(input...)
	dots, err := Output(ctx, h, commit)
	return min(len(dots), len(files)-1), err
}

// tempPath returns where a file is written before it is renamed. The upload scripts and the scripts that reset a host
// find such files by this pattern, and the image store never mistakes one for a blob.
func tempPath(file, id string) string {
	return path.Join(path.Dir(file), fmt.Sprintf(".%s.%.8s.part", path.Base(file), id))
}

// content opens a file. It reads a small one into memory and closes it, because each open file of a batch may
// otherwise hold one of the few SSH sessions to another host.
func (f File) content() (io.ReadCloser, error) {
	content, err := f.Open()
	if err != nil || f.Size >= uploadBatchBytes {
		return content, err
	}
	defer content.Close()
	data, err := io.ReadAll(io.LimitReader(content, uploadBatchBytes))
	return io.NopCloser(bytes.NewReader(data)), err
}
