package host

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

// sshd passes the command line to the user's login shell, which may be csh or fish, and may print text at
// startup. So that line is a constant that every shell parses the same way. It starts sh, which reads the real
// command from the first line of its input, and prints a marker where the command's output begins.
const (
	readAndRun             = `read -r line && eval "$line"`
	readAndRunShellCommand = `sh -c '` + readAndRun + `'`
	outputMarker           = "\x01yurtadm\x02"
	preamble               = `nl=$(printf '\n.'); nl=${nl%.}; ` +
		`export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin; ` +
		`printf '\001yurtadm\002'; exec`
)

// commandLine returns the line that makes the launcher run args.
func commandLine(args []string) (string, error) {
	quote := strings.NewReplacer(`'`, `'\''`, "\n", `'"$nl"'`)
	var line strings.Builder
	line.WriteString(preamble)
	for _, arg := range args {
		if strings.Contains(arg, "\x00") {
			return "", errors.New("a command's argument contains a NUL byte")
		}
		line.WriteString(" '" + quote.Replace(arg) + "'")
	}
	return line.String() + "\n", nil
}

// copyInput copies inputs to a command in the background, and skips those that are nil. The returned function
// reports an error from reading an input. It is not an error if the command stops reading.
func copyInput(stdin io.WriteCloser, inputs ...io.Reader) (inputErr func() error) {
	failed := make(chan error, 1)
	go func() {
		defer stdin.Close()
		input := io.MultiReader(slices.DeleteFunc(inputs, func(r io.Reader) bool { return r == nil })...)
		buffer := make([]byte, 32<<10)
		for {
			n, err := input.Read(buffer)
			if _, err := stdin.Write(buffer[:n]); err != nil {
				return
			}
			if err != nil {
				if err != io.EOF {
					failed <- err
				}
				return
			}
		}
	}()
	return func() error {
		select {
		case err := <-failed:
			return err
		default:
			return nil
		}
	}
}

// shellStartupOutputFilter discards everything up to and including outputMarker.
type shellStartupOutputFilter struct {
	to      io.Writer
	pending []byte
	found   bool
}

func (w *shellStartupOutputFilter) Write(p []byte) (int, error) {
	if w.found {
		return w.to.Write(p)
	}
	w.pending = append(w.pending, p...)
	if _, rest, found := bytes.Cut(w.pending, []byte(outputMarker)); found {
		w.found, w.pending = true, nil
		if len(rest) > 0 {
			if _, err := w.to.Write(rest); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// tailBuffer keeps the end of what is written to it.
type tailBuffer struct{ kept []byte }

func (t *tailBuffer) Write(p []byte) (int, error) {
	const limit = 2048
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(0, len(t.kept)-limit):]
	return len(p), nil
}

func (t *tailBuffer) String() string {
	return strings.TrimSpace(strings.ToValidUTF8(string(t.kept), ""))
}

// exitStatus returns the status of the failed command behind err, or 0.
func exitStatus(err error) int {
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return exit.Status
	}
	return 0
}
