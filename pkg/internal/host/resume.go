package host

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/sftp"
)

const (
	// resumableBytes is the size from which resuming is worth the extra round trips of SFTP.
	resumableBytes = 16 << 20

	// windowBytes is what sshd lets one SSH session send in a round trip.
	windowBytes = 2 << 20
	// A chunk is sent, and compared after an interruption, as a whole. An SSH session has one more chunk in flight than
	// fits in windowBytes. Otherwise it would be idle while it waits for the host to confirm a chunk.
	chunkBytes       = 1 << 20
	chunksPerSession = windowBytes/chunkBytes + 1
	sessionsPerFile  = 4
	// A file gets extra sessions only while a host's uploads use fewer than uploadSessions, which leaves one SSH
	// session for the cluster lock and one for a command.
	uploadSessions = maxSessions - 2
	// An extra session needs four round trips to start, during which the first session sends this many bytes.
	extraSessionBytes = 4 * windowBytes
	// extraSessionWait is the timeout for starting an extra session on a host whose MaxSessions allows no more.
	extraSessionWait = 10 * time.Second
)

// resumeScript prepares the partial file $1, and prints the digests of its chunks of $2 bytes. The file size
// is not reliable: parallel writes and power failures leave holes. If the list is truncated, more chunks are
// sent. The image store deletes partial files that are an hour old, hence touch.
const resumeScript = findSFTPServer + `umask 022; mkdir -p "${1%/*}/"; umask 077
for old in "${1%.*.part}".????????.part; do
	[ "$old" = "$1" ] && [ ! -L "$old" ] && [ -O "$old" ] || rm -f "$old"
done
touch "$1"
[ ! -s "$1" ] || SHELL=/bin/sh split -b "$2" --filter=sha256sum "$1" | tr -cd 0-9a-f
` + runSFTPServer

// commitPartialScript checks the partial file and renames it. The same script from a lost connection
// may still be running, and may rename it first.
const (
	commitPartialScript = `partial=$1 path=$2 mode=$3 sum=$4
matches() { [ "$(sha256sum <"$1")" = "$sum  -" ]; }
committed() { [ ! -e "$partial" ] && matches "$path"; }
if [ -e "$partial" ] && matches "$partial"; then
	chmod "$mode" "$partial" && sync "$partial" && mv -fT "$partial" "$path" || committed
elif ! committed 2>/dev/null; then
	rm -f "$partial"
	echo "checksum mismatch after upload, expected sha256:$sum" >&2
	exit 65
fi
sync "${path%/*}/"`
	exitDigestMismatch = 65
)

// diagnoseWriteScript repeats a write to learn why it failed, because SFTP reports only "Failure". It then frees the space.
const diagnoseWriteScript = `trap 'rm -f "$1"' EXIT
dd if=/dev/zero of="$1" bs="$2" count=1 oflag=append conv=notrunc,fsync status=none`

func (f File) usesSFTP() bool { return f.Resumable && f.Size >= resumableBytes }

// uploads is the state that all uploads to one host share.
type uploads struct {
	sessions atomic.Int32
	noSFTP   atomic.Bool
}

// takeExtraSession counts one more session, if there is room for it.
func (u *uploads) takeExtraSession() bool {
	used := u.sessions.Load()
	return used < uploadSessions && u.sessions.CompareAndSwap(used, used+1)
}

// writeResumable writes a large file by SFTP. If SFTP does not work on the host, it falls back to write.
func (h sshHost) writeResumable(ctx context.Context, file File) error {
	if !h.uploads.noSFTP.Load() {
		err := h.upload(ctx, file)
		if exitStatus(err) == exitDigestMismatch || errors.Is(err, errSFTPFailed) {
			err = h.upload(ctx, file)
		}
		if err == nil {
			return nil
		}
		if exitStatus(err) != exitNoSFTPServer && !errors.Is(err, errSFTPFailed) {
			return &fs.PathError{Op: "write", Path: file.Path, Err: err}
		}
		h.uploads.noSFTP.Store(true)
	}
	return write(ctx, h, []File{file})
}

// upload sends the chunks that are missing from the partial file, and commits it.
func (h sshHost) upload(ctx context.Context, file File) error {
	t := &transfer{host: h, file: file, partialPath: tempPath(file.Path, file.SHA256), chunks: make(chan chunk)}
	sending, fail := context.WithCancelCause(ctx)
	t.fail = fail
	// The SFTP servers exit while the file is checked, so that costs no round trip.
	defer t.sessions.Wait()
	defer fail(nil)

	err := t.send(sending)
	if _, rejected := errors.AsType[*sftp.StatusError](err); rejected {
		t.sessions.Wait()
		cause := cmp.Or(h.Run(ctx, Script(diagnoseWriteScript, t.partialPath, strconv.Itoa(chunkBytes))), err)
		return fmt.Errorf("%w\ncheck the free space and the health of that disk", cause)
	} else if err != nil {
		return err
	}
	return h.Run(ctx, Script(commitPartialScript, t.partialPath, file.Path, fmt.Sprintf("%o", file.Mode.Perm()), file.SHA256))
}

// transfer is one attempt to complete a partial file, the temporary file on the host that holds the chunks sent so
// far. It reads the source once, in order, and whichever session is free writes the next chunk.
type transfer struct {
	host        sshHost
	file        File
	partialPath string

	chunks                  chan chunk
	buffers                 sync.Pool
	pendingChunks, sessions sync.WaitGroup
	fail                    context.CancelCauseFunc
}

type chunk struct {
	offset int64
	data   *bytes.Buffer
}

// send returns when the host has confirmed every chunk. The sessions may still be ending.
func (t *transfer) send(ctx context.Context) error {
	first, err := t.host.startSFTP(ctx, Script(resumeScript, t.partialPath, strconv.Itoa(chunkBytes)))
	if err != nil {
		return err
	}
	t.sessions.Go(func() { t.writeChunks(first) })
	if err := t.readChunks(ctx, first.firstLine); err != nil {
		t.fail(err)
	}
	close(t.chunks)
	t.pendingChunks.Wait()
	return context.Cause(ctx)
}

// readChunks queues the chunks whose digests differ from remoteDigests, which are concatenated in hex.
func (t *transfer) readChunks(ctx context.Context, remoteDigests string) error {
	content, err := t.file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	reading, done := context.WithCancel(ctx)
	defer done()

	for offset, sessions := int64(0), 1; ctx.Err() == nil; offset += chunkBytes {
		data, reused := t.buffers.Get().(*bytes.Buffer)
		if !reused {
			data = bytes.NewBuffer(make([]byte, 0, chunkBytes+bytes.MinRead))
		}
		data.Reset()
		size, err := data.ReadFrom(io.LimitReader(content, chunkBytes))
		if err != nil || size == 0 {
			return err
		}
		digits := min(2*sha256.Size, len(remoteDigests))
		sum := remoteDigests[:digits]
		if remoteDigests = remoteDigests[digits:]; sum != "" && sum == Sum(data.Bytes()) {
			if t.buffers.Put(data); t.file.OnSkip != nil {
				t.file.OnSkip(size)
			}
			continue
		}
		// Extra sessions start only after the first read. File.Open may read from this same host, and they must not
		// take the SSH session that it needs.
		for ; sessions < sessionsPerFile && t.file.Size-offset > extraSessionBytes && t.host.uploads.takeExtraSession(); sessions++ {
			t.sessions.Go(func() { t.runExtraSession(ctx, reading) })
		}
		t.pendingChunks.Add(1)
		select {
		case t.chunks <- chunk{offset, data}:
		case <-ctx.Done():
			t.pendingChunks.Done()
		}
	}
	return nil
}

// runExtraSession writes chunks too, if it can start while there are some to read. Failing to start is not an error.
func (t *transfer) runExtraSession(ctx, reading context.Context) {
	defer t.host.uploads.sessions.Add(-1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	starting, release := context.WithTimeout(reading, extraSessionWait)
	defer release()
	startedInTime := context.AfterFunc(starting, cancel)
	switch s, err := t.host.startSFTP(ctx, Script(findSFTPServer+runSFTPServer)); {
	case err != nil:
	case startedInTime():
		t.writeChunks(s)
	default:
		s.close()
	}
}

// writeChunks writes until none is left, and then ends the session.
func (t *transfer) writeChunks(s *sftpSession) {
	defer s.close()
	// Only resumeScript creates the partial file. The server of a cancelled session may handle this request after the
	// upload has finished, and must not create the file again.
	open := sync.OnceValues(func() (*sftp.File, error) { return s.client.OpenFile(t.partialPath, os.O_WRONLY) })
	var writers sync.WaitGroup
	for range chunksPerSession {
		writers.Go(func() {
			for c := range t.chunks {
				err := s.call(func() error {
					file, err := open()
					if err == nil {
						_, err = file.WriteAt(c.data.Bytes(), c.offset)
					}
					return err
				})
				if err != nil {
					t.fail(err)
				} else {
					t.buffers.Put(c.data)
				}
				t.pendingChunks.Done()
			}
		})
	}
	writers.Wait()
}
