// Package host runs commands and moves files on one machine, and gathers facts about it.
package host

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
)

// Host is a machine on which commands run as root. It is safe for concurrent use.
type Host interface {
	// Run runs a command and waits for it. It returns an *ExitError if the command fails, and ErrConnectionLost if
	// the connection breaks.
	Run(ctx context.Context, cmd Command) error
	// Write writes files in order, each atomically. If one fails, its old content stays and the rest are skipped.
	Write(ctx context.Context, files ...File) error
	// Dial opens a TCP connection from the host.
	Dial(ctx context.Context, address string) (net.Conn, error)
	Close() error
}

// Command is a program and its arguments. No shell interprets them, but every user of the host can
// see them, so secrets go in Stdin.
type Command struct {
	Args   []string
	Stdin  io.Reader
	Stdout io.Writer
}

// String describes the command in one line. For a script, it shows only the last line.
func (c Command) String() string {
	words := c.Args
	if len(words) >= 4 && words[0] == "sh" && words[1] == "-euc" {
		script := strings.TrimSpace(words[2])
		if i := strings.LastIndexByte(script, '\n'); i >= 0 {
			script = "... " + strings.TrimSpace(script[i:])
		}
		words = append([]string{"{" + script + "}"}, words[4:]...)
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(strings.Join(words, " ")), " "))
}

// Cmd returns the command that runs a program.
func Cmd(args ...string) Command { return Command{Args: args} }

// Script returns the command that runs a constant shell script, which stops at its first error.
// Variable values go in args, and reach the script as "$1", "$2" and so on.
func Script(script string, args ...string) Command {
	return Command{Args: append([]string{"sh", "-euc", script, "sh"}, args...)}
}

// Output runs a command and returns what it printed.
func Output(ctx context.Context, h Host, cmd Command) ([]byte, error) {
	var out bytes.Buffer
	cmd.Stdout = &out
	err := h.Run(ctx, cmd)
	return out.Bytes(), err
}

// CheckCondition runs a script that tests a condition. As with test, grep and cmp, status 0 is true, 1 is false, and
// any other is an error: a tool failed, is missing or was killed. So if a missing file means false, the script
// must test for that file first. It must not negate a tool with "!", which hides the tool's errors.
func CheckCondition(ctx context.Context, h Host, script string, args ...string) (bool, error) {
	// sudo and the login shell also fail with status 1, so the script confirms that the status comes from the script
	// itself.
	const confirm = `trap '[ $? != 1 ] || printf no' EXIT` + "\n"
	out, err := Output(ctx, h, Script(confirm+script, args...))
	switch status := exitStatus(err); {
	case status == 1 && bytes.HasSuffix(out, []byte("no")):
		return false, nil
	case status > 0:
		return false, fmt.Errorf("could not check %s: %w", Script(script, args...), err)
	}
	return err == nil, err
}

// Succeeds reports whether a command exits with status 0. Unlike CheckCondition it treats every failure as
// false. Use it for a check by a program that may be missing or corrupt, before an action that is safe to
// repeat.
func Succeeds(ctx context.Context, h Host, cmd Command) (bool, error) {
	err := h.Run(ctx, cmd)
	if exitStatus(err) > 0 {
		return false, nil
	}
	return err == nil, err
}

// ExitError means that a command ran and failed.
type ExitError struct {
	Program string
	Status  int
	// Stderr is the end of the command's error output.
	Stderr string
}

func (e *ExitError) Error() string {
	switch {
	case e.Stderr == "":
		return fmt.Sprintf("%s exited with status %d", e.Program, e.Status)
	case e.Program == "sh":
		return e.Stderr
	}
	return fmt.Sprintf("%s: %s", e.Program, e.Stderr)
}
