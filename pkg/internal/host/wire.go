package host

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

// sshd hands a command line to the user's login shell, which may be csh or fish and may print a
// greeting. So that line is a constant which every shell reads alike. It starts sh, which takes
// the real command from the first line of its input, and prints a mark where its output begins.
const (
	readAndRun = `read -r line && eval "$line"`
	launcher   = `sh -c '` + readAndRun + `'`
	outputMark = "\x01yurtadm\x02"
	preamble   = `nl=$(printf '\n.'); nl=${nl%.}; ` +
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
			return "", errors.New("a command's argument holds a NUL byte")
		}
		line.WriteString(" '" + quote.Replace(arg) + "'")
	}
	return line.String() + "\n", nil
}

// feed copies inputs to a command in the background, and skips those that are nil. The function
// that it returns says whether one could not be read. A command that stops reading is no error.
func feed(stdin io.WriteCloser, inputs ...io.Reader) (unreadable func() error) {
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

// afterMark passes on what follows outputMark.
type afterMark struct {
	to      io.Writer
	pending []byte
	found   bool
}

func (w *afterMark) Write(p []byte) (int, error) {
	if w.found {
		return w.to.Write(p)
	}
	w.pending = append(w.pending, p...)
	if _, rest, found := bytes.Cut(w.pending, []byte(outputMark)); found {
		w.found, w.pending = true, nil
		if len(rest) > 0 {
			if _, err := w.to.Write(rest); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// tail keeps the end of what is written to it.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	const limit = 2048
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(0, len(t.kept)-limit):]
	return len(p), nil
}

func (t *tail) String() string { return strings.TrimSpace(strings.ToValidUTF8(string(t.kept), "")) }

// exitStatus returns the status of the failed command behind err, or 0.
func exitStatus(err error) int {
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return exit.Status
	}
	return 0
}
