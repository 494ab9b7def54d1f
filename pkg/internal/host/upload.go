package host

import (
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

// commitScript checks a temporary file and moves it into place. Unless that file was sent
// beforehand, its content is the script's input. It also removes what a power cut left.
const commitScript = `path=$1 temp=$2 mode=$3 sum=$4 sent=$5
trap 'rm -f "$temp"' EXIT
umask 022
mkdir -p "${path%/*}/"
umask 077
for old in "${temp%.*.part}".????????.part; do [ "$old" = "$temp" ] || rm -f "$old"; done
[ "$sent" = true ] || cat >"$temp"
if [ "$(sha256sum <"$temp")" != "$sum  -" ]; then
	echo "what arrived does not have the digest sha256:$sum" >&2
	exit 1
fi
chmod "$mode" "$temp"
sync "$temp"
mv -fT "$temp" "$path"
sync "${path%/*}/"`

// write sends a file by SFTP or, if client is nil, as a command's input.
func write(ctx context.Context, h Host, client *sftp.Client, file File) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()

	// The name is new each time, as the command of a lost connection may still be cleaning up.
	temp := path.Join(path.Dir(file.Path), "."+path.Base(file.Path)+"."+rand.Text()[:8]+".part")
	bySFTP := client != nil
	commit := Script(commitScript, file.Path, temp, fmt.Sprintf("%o", file.Mode.Perm()), file.SHA256, fmt.Sprint(bySFTP))
	if bySFTP {
		err = send(client, temp, contextReader{ctx, content})
	} else {
		commit.Stdin = content
	}
	if err == nil {
		err = h.Run(ctx, commit)
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: file.Path, Err: err}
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
