package host

import (
	"context"
	"errors"
	"net"
	"slices"

	"golang.org/x/crypto/ssh"
)

// sshHost is a Host behind one SSH connection at a time.
type sshHost struct {
	link    *link
	uploads *uploads
}

// errUnsent is a loss that was noticed before anything was asked of the host.
var errUnsent = errors.New("before the request was sent")

// use calls act with a connection, and once more if that turns out to have been dead already.
func (h sshHost) use(ctx context.Context, act func(*connection) error) error {
	for again := true; ; again = false {
		c, err := h.link.get(ctx)
		if err != nil {
			return err
		}
		if err = act(c); !again || !errors.Is(err, errUnsent) {
			return err
		}
	}
}

func (h sshHost) Run(ctx context.Context, cmd Command) error {
	return h.use(ctx, func(c *connection) error { return c.run(ctx, cmd) })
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
	err = h.use(ctx, func(c *connection) (err error) {
		conn, err = c.client.DialContext(ctx, "tcp", address)
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); err != nil && !refused && ctx.Err() == nil && !c.answers() {
			return c.lost(errUnsent)
		}
		return err
	})
	return conn, err
}

func (h sshHost) Close() error {
	h.link.close()
	return nil
}
