package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/pkg/sftp"
)

// The SFTP server is started as a command, not as sshd's subsystem. The subsystem runs as the login user, who cannot
// write to root's directories, and output from a shell startup file or a chroot breaks it. A command can use sudo, and
// prints a marker that separates its output from that of startup files.
const (
	findSFTPServer = `for server in /usr/lib/openssh/sftp-server /usr/libexec/openssh/sftp-server /usr/lib/ssh/sftp-server \
	/usr/libexec/ssh/sftp-server /usr/libexec/sftp-server; do
	[ ! -x "$server" ] || break
done
[ -x "$server" ] || exit 69
`
	exitNoSFTPServer = 69
	runSFTPServer    = `umask 077; echo; exec "$server"`

	// sftpPacketBytes is half of the largest packet that OpenSSH's server accepts.
	sftpPacketBytes = 128 << 10
)

// errSFTPFailed means that the server exited, hung or sent invalid data, while the SSH connection works.
var errSFTPFailed = errors.New("the SFTP server failed")

// sftpSession is one SFTP server that runs as root, in an SSH session of its own.
type sftpSession struct {
	client *sftp.Client
	// firstLine is the line that the script printed before it started the server.
	firstLine string

	sessionCtx context.Context
	stop       context.CancelCauseFunc
	ended      chan struct{}
	requests   io.Closer
	// waiting counts the calls in progress, and activity grows whenever one of them makes progress.
	waiting, activity atomic.Int64
}

// startSFTP runs a script that ends with runSFTPServer. The session ends with ctx at the latest.
func (h sshHost) startSFTP(ctx context.Context, script Command) (*sftpSession, error) {
	c, err := h.reconnector.get(ctx)
	if err != nil {
		return nil, err
	}
	stdin, requests := io.Pipe()
	replies, stdout := io.Pipe()
	s := &sftpSession{ended: make(chan struct{}), requests: requests}
	s.sessionCtx, s.stop = context.WithCancelCause(ctx)
	// The pipes close only once the cause is known, so a call that fails on them can report it.
	context.AfterFunc(s.sessionCtx, func() {
		requests.Close()
		stdout.Close()
	})
	output := &firstLineWriter{line: make(chan string, 1), rest: stdout}
	script.Stdin, script.Stdout = activityReader{stdin, &s.activity}, output
	go func() {
		defer close(s.ended)
		err := h.Run(s.sessionCtx, script)
		if status := exitStatus(err); err == nil || status != 0 && status != exitNoSFTPServer {
			err = errSFTPFailed
		}
		s.stop(err)
	}()

	// The first request goes out with the command, which saves a round trip.
	connected := make(chan error, 1)
	go func() {
		connected <- s.call(func() (err error) {
			s.client, err = sftp.NewClientPipe(activityReader{replies, &s.activity}, requests,
				sftp.UseConcurrentWrites(true), sftp.MaxPacketUnchecked(sftpPacketBytes))
			return err
		})
	}()
	select {
	case s.firstLine = <-output.line:
		go s.stopIfHung(c)
	case <-s.sessionCtx.Done():
	}
	if err := cmp.Or(<-connected, context.Cause(s.sessionCtx)); err != nil {
		s.stop(err)
		<-s.ended
		return nil, err
	}
	return s, nil
}

// call makes requests. It returns a *sftp.StatusError if the server refuses one, and otherwise why the session ended.
func (s *sftpSession) call(requests func() error) error {
	s.waiting.Add(1)
	err := requests()
	s.waiting.Add(-1)
	s.activity.Add(1)
	if _, rejected := errors.AsType[*sftp.StatusError](err); err == nil || rejected {
		return err
	}
	s.stop(fmt.Errorf("%w: %s", errSFTPFailed, err.Error()))
	return context.Cause(s.sessionCtx)
}

// stopIfHung ends a session whose server does not respond although sshd does.
func (s *sftpSession) stopIfHung(c *connection) {
	for s.sessionCtx.Err() == nil {
		before := s.activity.Load()
		stalled := func() bool {
			select {
			case <-s.sessionCtx.Done():
				return false
			case <-time.After(c.stream.timeout):
				return s.waiting.Load() > 0 && s.activity.Load() == before
			}
		}
		// On a slow link our request may still be queued. It has arrived once a later keep-alive is answered.
		if stalled() && c.ping() && stalled() {
			s.stop(fmt.Errorf("%w: timed out waiting for a response", errSFTPFailed))
		}
	}
}

// close ends the server's input, and waits until it has exited or the session is cancelled.
func (s *sftpSession) close() {
	s.requests.Close()
	<-s.ended
}

// activityReader counts the reads that return.
type activityReader struct {
	from  io.Reader
	count *atomic.Int64
}

func (r activityReader) Read(p []byte) (int, error) {
	defer r.count.Add(1)
	return r.from.Read(p)
}
