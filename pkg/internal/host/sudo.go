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

// -k ignores cached credentials, so that sudo either always reads the password or never does. LC_ALL keeps its
// error messages in English, for matching.
const (
	sudoNoPassword = `env LC_ALL=C sudo -k -n `
	sudoPassword   = `env LC_ALL=C sudo -k -S -p '' `
)

// sudoConfig is how a login becomes root.
type sudoConfig struct {
	// prefix is the sudo command line that goes before a command. input is what sudo reads first from standard input.
	prefix, input string
	// terminal is set if sudo needs a terminal (its option requiretty).
	terminal bool
}

// setUpRoot detects how to run commands on c as root.
func (h *hop) setUpRoot(ctx context.Context, c *connection) error {
	out := &bytes.Buffer{}
	probe := Script(`id -u; echo "${SSH_CONNECTION-}"`)
	probe.Stdout = out
	// A shell hangs if the file server of its home directory is down, while sshd still responds.
	timeout := 4 * c.stream.timeout
	probeCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := c.run(probeCtx, probe); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("logged in as %s, but the login shell timed out after %s\ncheck that user's home directory and shell startup files", h.loginUser(), timeout)
	} else if err != nil {
		return fmt.Errorf("logged in as %s, but cannot run a command: %w", h.loginUser(), err)
	}
	// These are the user's id, and the address and port of the client and of the server.
	fields := strings.Fields(out.String())
	if len(fields) == 0 {
		return fmt.Errorf("logged in as %s, but the host does not run the requested commands\ncheck that user's shell, and ForceCommand in sshd_config", h.loginUser())
	}
	if len(fields) == 5 {
		c.remoteAddr = cmp.Or(c.remoteAddr, parseIP(fields[3]))
	}
	if c.remoteAddr = cmp.Or(c.remoteAddr, parseIP(h.host())); fields[0] == "0" {
		return nil
	}

	err := h.detectSudo(ctx, c)
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return fmt.Errorf("%s cannot become root: %s\nlog in as root with --ssh-user, or allow that user to run sudo and provide the password", h.loginUser(), exit.Stderr)
	}
	return err
}

func (h *hop) detectSudo(ctx context.Context, c *connection) error {
	// Only the password is sent as input. After a wrong one, sudo would read any further line as a second attempt.
	const noInput = ""
	nameInErrors := Cmd("sudo")
	try := func() error { return c.runAsRoot(ctx, "sh -c true", noInput, nameInErrors) }
	c.sudo.prefix = sudoNoPassword
	err := try()
	if stderrContains(err, "have a tty") {
		c.sudo.terminal = true
		err = try()
	}
	for passwords := (passwordSource{hop: h}); stderrContains(err, "password", "authentication"); {
		password, failed := passwords.next(ctx, "sudo password")
		if password == "" {
			return cmp.Or(failed, err)
		}
		if strings.ContainsAny(password, "\r\n\x00") {
			return errors.New("sudo cannot read a password that contains a line break\ncheck the password")
		}
		c.sudo.prefix, c.sudo.input = sudoPassword, password+"\n"
		if err = try(); err == nil {
			h.password = password
		}
	}
	return err
}

func stderrContains(err error, phrases ...string) bool {
	exit, ok := errors.AsType[*ExitError](err)
	return ok && slices.ContainsFunc(phrases, func(phrase string) bool {
		return strings.Contains(strings.ToLower(exit.Stderr), phrase)
	})
}

// These scripts are for a sudo that requires a terminal. A terminal would echo the password, mix errors into the output
// and have no end of input. So one SSH session only keeps its stdin, stdout and stderr open, and prints its process id.
// The command runs in a second SSH session, which has the terminal, and uses those three pipes.
// "\001yurtadm\002" is outputMarker, which ends whatever the login shell prints at startup.
const (
	holdPipesScript = `exec sh -c 'printf "\001yurtadm\002%s\n" $$; exec tail --pid=$PPID -f /dev/null'`
	usePipesScript  = `exec sh -c 'trap "kill $0" EXIT; "$@" </proc/$0/fd/0 >/proc/$0/fd/1 2>/proc/$0/fd/2' %d %s`
)

// runOnTerminal runs a command with the input and output of pipes, and with a controlling terminal.
func runOnTerminal(pipes, terminal *ssh.Session, command string, started func()) error {
	pidWriter := &firstLineWriter{line: make(chan string, 1), rest: pipes.Stdout}
	pipes.Stdout = &shellStartupOutputFilter{to: pidWriter}
	if err := terminal.RequestPty("dumb", 24, 80, nil); err != nil {
		return fmt.Errorf("sudo requires a terminal, but sshd does not allocate one: %w\ndisable requiretty in sudoers, or enable PermitTTY in sshd_config", err)
	}
	if err := pipes.Start(holdPipesScript); err != nil {
		return err
	}
	drained := make(chan error, 1)
	go func() { drained <- pipes.Wait() }()
	var line string
	select {
	case line = <-pidWriter.line:
	case err := <-drained:
		return cmp.Or(err, io.ErrUnexpectedEOF)
	}
	pid, err := strconv.Atoi(line)
	if err != nil {
		return err
	}
	started()
	err = terminal.Run(fmt.Sprintf(usePipesScript, pid, command))
	_ = pipes.Signal(ssh.SIGTERM)
	// The process that holds the pipes is always killed, so any other exit means that output may be missing.
	if end := <-drained; err == nil {
		if _, killed := errors.AsType[*ssh.ExitError](end); !killed {
			return end
		}
	}
	return err
}

// firstLineWriter sends the first line that is written to it, and passes on the rest.
type firstLineWriter struct {
	line    chan string
	rest    io.Writer
	pending []byte
	sent    bool
}

func (w *firstLineWriter) Write(p []byte) (int, error) {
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
