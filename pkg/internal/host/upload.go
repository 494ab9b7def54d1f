package host

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/pkg/sftp"
)

// sftpFrom is the size from which a file goes by SFTP. A smaller one rides on the input of the
// command that puts it in place, which saves round trips.
const sftpFrom = 1 << 20

// commitScript puts files in place, each by way of a temporary one that it checks, and prints a dot for
// each. Unless a file was sent beforehand, its content is the next bytes of the input. The script also
// removes what a power cut left.
const commitScript = `trap 'rm -f "$temp"' EXIT
commit() {
	path=$1 temp=$2 mode=$3 sum=$4 size=$5
	umask 022
	[ -d "${path%/*}/" ] || mkdir -p "${path%/*}/"
	umask 077
	for old in "${temp%.*.part}".????????.part; do [ "$old" = "$temp" ] || [ ! -e "$old" ] || rm -f "$old"; done
	[ "$size" = sent ] || dd of="$temp" bs=64K count="$size" iflag=count_bytes,fullblock status=none
	if [ "$(sha256sum <"$temp")" != "$sum  -" ]; then
		echo "what arrived does not have the digest sha256:$sum" >&2
		exit 1
	fi
	chmod "$mode" "$temp"
	sync "$temp"
	mv -fT "$temp" "$path"
	sync "${path%/*}/"
}
while [ $# -gt 0 ]; do commit "$@"; printf .; shift 5; done`

// inBatches calls send with each large file alone, and with the small ones between them together.
func inBatches(files []File, send func([]File) error) error {
	// A single argument, and so the command line, may hold 128 KiB.
	const most = 50
	for len(files) > 0 {
		count := 1
		for size := files[0].Size; count < min(len(files), most) && size+files[count].Size < sftpFrom; count++ {
			size += files[count].Size
		}
		if err := send(files[:count]); err != nil {
			return err
		}
		files = files[count:]
	}
	return nil
}

// content reads a small file at once. Its source may be a session of another host, of which there are few.
func (f File) content() (io.ReadCloser, error) {
	content, err := f.Open()
	if err != nil || f.Size >= sftpFrom {
		return content, err
	}
	defer content.Close()
	data, err := io.ReadAll(io.LimitReader(content, sftpFrom))
	return io.NopCloser(bytes.NewReader(data)), err
}

// write puts files in place with one command. They go by SFTP or, if client is nil, as that command's input.
func write(ctx context.Context, h Host, client *sftp.Client, files []File) error {
	commit := Script(commitScript)
	var input []io.Reader
	for _, file := range files {
		content, err := file.content()
		if err != nil {
			return &fs.PathError{Op: "write", Path: file.Path, Err: err}
		}
		defer content.Close()

		// The name is new each time, as the command of a lost connection may still be cleaning up.
		temp, size := path.Join(path.Dir(file.Path), "."+path.Base(file.Path)+"."+rand.Text()[:8]+".part"), "sent"
		if client == nil {
			input, size = append(input, content), fmt.Sprint(file.Size)
		} else if err := send(client, temp, contextReader{ctx, content}); err != nil {
			return &fs.PathError{Op: "write", Path: file.Path, Err: err}
		}
		commit.Args = append(commit.Args, file.Path, temp, fmt.Sprintf("%o", file.Mode.Perm()), file.SHA256, size)
	}
	commit.Stdin = io.MultiReader(input...)
	if dots, err := Output(ctx, h, commit); err != nil {
		return &fs.PathError{Op: "write", Path: files[min(len(dots), len(files)-1)].Path, Err: err}
	}
	return nil
}

func (c *connection) openSFTP() *sftp.Client {
	if c.root != (elevation{}) {
		return nil
	}
	client, err := sftp.NewClient(c.client)
	if err != nil {
		return nil
	}
	return client
}

func send(client *sftp.Client, name string, content io.Reader) error {
	if err := client.MkdirAll(path.Dir(name)); err != nil {
		return err
	}
	remote, err := client.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if err = remote.Chmod(0o600); err == nil {
		_, err = remote.ReadFromWithConcurrency(content, 0)
	}
	if err = errors.Join(err, remote.Close()); err != nil {
		_ = client.Remove(name)
	}
	if status, ok := errors.AsType[*sftp.StatusError](err); ok && status.FxCode() == sftp.ErrSSHFxFailure {
		return fmt.Errorf("%w\nSFTP gives no reason, but the usual one is a full disk", status)
	}
	return err
}

// contextReader lets a context stop the SFTP package, which takes none.
type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
