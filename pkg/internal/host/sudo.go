package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
)

// -k ignores a remembered password, so that sudo either always reads ours or never does. LC_ALL
// makes its complaints the ones that we know.
const (
	sudoAsIs     = `env LC_ALL=C sudo -k -n `
	sudoPassword = `env LC_ALL=C sudo -k -S -p '' `
)

// elevation is how a login becomes root.
type elevation struct {
	// prefix goes before a command, and reads input.
	prefix, input string
	// terminal is for sudo's requiretty.
	terminal bool
}

// becomeRoot finds out how commands on c can run as root.
func (h *hop) becomeRoot(ctx context.Context, c *connection) error {
	out := &bytes.Buffer{}
	probe := Script(`id -u; echo "${SSH_CONNECTION-}"`)
	probe.Stdout = out
	// A shell hangs on a home folder whose server is gone, and sshd still answers.
	limit := 4 * c.stream.limit
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := c.run(limited, probe); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("logged in as %s, but its shell ran nothing in %s\ncheck that user's home folder and start-up files", h.loginUser(), limit)
	} else if err != nil {
		return fmt.Errorf("logged in as %s, but cannot run a command: %w", h.loginUser(), err)
	}
	// These are the user's id, and the address and port of the client and of the server.
	fields := strings.Fields(out.String())
	if len(fields) == 0 {
		return fmt.Errorf("logged in as %s, but the host does not run our commands\ncheck that user's shell, and ForceCommand in sshd_config", h.loginUser())
	}
	if len(fields) == 5 {
		c.answered = cmp.Or(c.answered, parseIP(fields[3]))
	}
	if c.answered = cmp.Or(c.answered, parseIP(h.host())); fields[0] == "0" {
		return nil
	}

	err := h.findSudo(ctx, c)
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return fmt.Errorf("%s cannot become root: %s\nlog in as root with --ssh-user, or let that user run sudo and give its password", h.loginUser(), exit.Stderr)
	}
	return err
}

func (h *hop) findSudo(ctx context.Context, c *connection) error {
	// No line follows the password, or sudo would count that as a second wrong one.
	try := func() error { return c.launch(ctx, "sh -c true", "", Cmd("sudo")) }
	c.root.prefix = sudoAsIs
	err := try()
	if complains(err, "have a tty") {
		c.root.terminal = true
		err = try()
	}
	for passwords := (guesses{hop: h}); complains(err, "password", "authentication"); {
		password, failed := passwords.next(ctx, "Password for sudo")
		if password == "" {
			return cmp.Or(failed, err)
		}
		if strings.ContainsAny(password, "\r\n\x00") {
			return errors.New("sudo cannot read a password that holds a line break\ncheck the password")
		}
		c.root.prefix, c.root.input = sudoPassword, password+"\n"
		if err = try(); err == nil {
			h.password = password
		}
	}
	return err
}

func complains(err error, phrases ...string) bool {
	exit, ok := errors.AsType[*ExitError](err)
	return ok && slices.ContainsFunc(phrases, func(phrase string) bool {
		return strings.Contains(strings.ToLower(exit.Stderr), phrase)
	})
}

// A terminal would echo the password, mix errors into the output and have no end of input. So one
// session only holds its three pipes open and tells its process id, and the command in another
// session, which has the terminal, uses those pipes.
const (
	holdPipes   = `exec sh -c 'printf "\001yurtadm\002%s\n" $$; exec tail --pid=$PPID -f /dev/null'`
	borrowPipes = `exec sh -c 'trap "kill $0" EXIT; "$@" </proc/$0/fd/0 >/proc/$0/fd/1 2>/proc/$0/fd/2' %d %s`
)

// runOnTerminal runs a command with the input and output of pipes, and with a controlling terminal.
func runOnTerminal(pipes, terminal *ssh.Session, command string, started func()) error {
	holder := &firstLine{line: make(chan string, 1), rest: pipes.Stdout}
	pipes.Stdout = &afterMark{to: holder}
	if err := terminal.RequestPty("dumb", 24, 80, nil); err != nil {
		return fmt.Errorf("sudo requires a terminal, and sshd gives none: %w\nturn off requiretty, or turn on PermitTTY", err)
	}
	if err := pipes.Start(holdPipes); err != nil {
		return err
	}
	drained := make(chan error, 1)
	go func() { drained <- pipes.Wait() }()
	var line string
	select {
	case line = <-holder.line:
	case err := <-drained:
		return cmp.Or(err, io.ErrUnexpectedEOF)
	}
	pid, err := strconv.Atoi(line)
	if err != nil {
		return err
	}
	started()
	err = terminal.Run(fmt.Sprintf(borrowPipes, pid, command))
	_ = pipes.Signal(ssh.SIGTERM)
	// The holder is killed, so any other end means that output may be missing.
	if end := <-drained; err == nil {
		if _, killed := errors.AsType[*ssh.ExitError](end); !killed {
			return end
		}
	}
	return err
}

// firstLine sends the first line that is written to it, and passes on the rest.
type firstLine struct {
	line    chan string
	rest    io.Writer
	pending []byte
	sent    bool
}

func (w *firstLine) Write(p []byte) (int, error) {
	if w.sent {
		return w.rest.Write(p)
	}
	w.pending = append(w.pending, p...)
	line, rest, found := bytes.Cut(w.pending, []byte("\n"))
	if !found {
		return len(p), nil
	}
	w.sent = true
	w.line <- string(line)
	_, err := w.rest.Write(rest)
	return len(p), err
}
