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

// The SFTP server is started as a command and not as sshd's subsystem. The subsystem runs as the login
// user, who cannot write to root's folders, and a greeting or a chroot breaks it. A command has sudo and
// the output mark.
const (
	findSFTPServer = `for server in /usr/lib/openssh/sftp-server /usr/libexec/openssh/sftp-server /usr/lib/ssh/sftp-server \
	/usr/libexec/ssh/sftp-server /usr/libexec/sftp-server; do
	[ ! -x "$server" ] || break
done
[ -x "$server" ] || exit 69
`
	noSFTPServer  = 69
	runSFTPServer = `umask 077; echo; exec "$server"`

	// sftpPacketBytes is half of what OpenSSH's server accepts.
	sftpPacketBytes = 128 << 10
)

// errSFTPFailed says that the server ended, hung or sent nonsense, on a connection that works.
var errSFTPFailed = errors.New("the SFTP server failed")

// sftpSession is one SFTP server that runs as root, in an SSH session of its own.
type sftpSession struct {
	client *sftp.Client
	// preface is the line that the script printed before it started the server.
	preface string

	life     context.Context
	stop     context.CancelCauseFunc
	ended    chan struct{}
	requests io.Closer
	// waiting counts the calls under way, and activity grows whenever one of them makes progress.
	waiting, activity atomic.Int64
}

// startSFTP runs a script that ends with runSFTPServer. The session ends with ctx at the latest.
func (h sshHost) startSFTP(ctx context.Context, script Command) (*sftpSession, error) {
	c, err := h.link.get(ctx)
	if err != nil {
		return nil, err
	}
	stdin, requests := io.Pipe()
	replies, stdout := io.Pipe()
	s := &sftpSession{ended: make(chan struct{}), requests: requests}
	s.life, s.stop = context.WithCancelCause(ctx)
	// The pipes close only once the cause is known, so a call that fails on them can report it.
	context.AfterFunc(s.life, func() {
		requests.Close()
		stdout.Close()
	})
	output := &firstLine{line: make(chan string, 1), rest: stdout}
	script.Stdin, script.Stdout = activityReader{stdin, &s.activity}, output
	go func() {
		defer close(s.ended)
		err := h.Run(s.life, script)
		if status := exitStatus(err); err == nil || status != 0 && status != noSFTPServer {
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
	case s.preface = <-output.line:
		go s.stopIfHung(c)
	case <-s.life.Done():
	}
	if err := cmp.Or(<-connected, context.Cause(s.life)); err != nil {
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
	if _, refused := errors.AsType[*sftp.StatusError](err); err == nil || refused {
		return err
	}
	s.stop(fmt.Errorf("%w: %s", errSFTPFailed, err.Error()))
	return context.Cause(s.life)
}

// stopIfHung ends a session whose server does not answer although sshd does.
func (s *sftpSession) stopIfHung(c *connection) {
	for s.life.Err() == nil {
		before := s.activity.Load()
		silent := func() bool {
			select {
			case <-s.life.Done():
				return false
			case <-time.After(c.stream.limit):
				return s.waiting.Load() > 0 && s.activity.Load() == before
			}
		}
		// On a slow link our request may still be queued. It has arrived once a later keep-alive is answered.
		if silent() && c.answers() && silent() {
			s.stop(fmt.Errorf("%w: it does not answer", errSFTPFailed))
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
