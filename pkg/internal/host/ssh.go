package host

import (
	"context"
	"errors"
	"net"
	"slices"

	"golang.org/x/crypto/ssh"
)

// sshHost is a Host that uses one SSH connection at a time.
type sshHost struct {
	reconnector *reconnector
	uploads     *uploads
}

// errNotSent marks a lost connection that was detected before the request was sent, so a retry is safe.
var errNotSent = errors.New("before the request was sent")

// withConnection runs call with a connection, and retries once if that connection was already broken.
func (h sshHost) withConnection(ctx context.Context, call func(*connection) error) error {
	for canRetry := true; ; canRetry = false {
		c, err := h.reconnector.get(ctx)
		if err != nil {
			return err
		}
		if err = call(c); !canRetry || !errors.Is(err, errNotSent) {
			return err
		}
	}
}

func (h sshHost) Run(ctx context.Context, cmd Command) error {
	return h.withConnection(ctx, func(c *connection) error { return c.run(ctx, cmd) })
}

func (h sshHost) Write(ctx context.Context, files ...File) error {
	h.uploads.sessions.Add(1)
	defer h.uploads.sessions.Add(-1)
	for {
		large := slices.IndexFunc(files, File.usesSFTP)
		if large < 0 {
			return write(ctx, h, files)
		}
		if err := write(ctx, h, files[:large]); err != nil {
			return err
		}
		if err := h.writeResumable(ctx, files[large]); err != nil {
			return err
		}
		files = files[large+1:]
	}
}

func (h sshHost) Dial(ctx context.Context, address string) (conn net.Conn, err error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, err
	}
	err = h.withConnection(ctx, func(c *connection) (err error) {
		conn, err = c.client.DialContext(ctx, "tcp", address)
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); err != nil && !refused && ctx.Err() == nil && !c.ping() {
			return c.markLost(errNotSent)
		}
		return err
	})
	return conn, err
}

func (h sshHost) Close() error {
	h.reconnector.close()
	return nil
}
