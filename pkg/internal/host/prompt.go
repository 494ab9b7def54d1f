package host

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Prompter prompts the user for input. A Dialer shows one prompt at a time.
type Prompter interface {
	// Secret asks for a password, a passphrase or a code, and does not show the answer.
	Secret(ctx context.Context, question string) (string, error)
	// Confirm asks whether to trust a host's key.
	Confirm(ctx context.Context, question string) (bool, error)
}

// NewTerminalPrompter returns a Prompter that reads from in, or nil if in is not a terminal.
func NewTerminalPrompter(in *os.File, out io.Writer) Prompter {
	if !term.IsTerminal(int(in.Fd())) {
		return nil
	}
	return terminal{in, out}
}

type terminal struct {
	in  *os.File
	out io.Writer
}

func (t terminal) Secret(ctx context.Context, question string) (string, error) {
	defer fmt.Fprintln(t.out)
	return t.ask(ctx, question+": ", func() (string, error) {
		answer, err := term.ReadPassword(int(t.in.Fd()))
		return string(answer), err
	})
}

func (t terminal) Confirm(ctx context.Context, question string) (bool, error) {
	answer, err := t.ask(ctx, question+" [y/N] ", func() (string, error) {
		// A buffer would consume input that is typed ahead for the next prompt.
		var line []byte
		for next := make([]byte, 1); next[0] != '\n'; line = append(line, next[0]) {
			if _, err := io.ReadFull(t.in, next); err != nil {
				return "", err
			}
		}
		return strings.ToLower(strings.TrimSpace(string(line))), nil
	})
	return answer == "y" || answer == "yes", err
}

func (t terminal) ask(ctx context.Context, question string, read func() (string, error)) (string, error) {
	state, err := term.GetState(int(t.in.Fd()))
	if err != nil {
		return "", err
	}
	// An interrupted read would leave the echo off.
	defer func() { _ = term.Restore(int(t.in.Fd()), state) }()
	fmt.Fprint(t.out, question)
	return await(ctx, read, func(string) {})
}

// await makes a call without a context cancellable. A result that arrives after cancellation is passed to discard.
func await[T any](ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
	var result, none T
	done := make(chan error)
	go func() {
		var err error
		result, err = call()
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				discard(result)
			}
		}
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// stripControlChars prevents text from a host from sending escape sequences to the terminal.
func stripControlChars(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
