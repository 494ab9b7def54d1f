package poolruns

import (
	"fmt"
	"io"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/script"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// ReadScript returns a script as a Linux host expects it: without a byte order mark, and with LF for CRLF. name is used in
// errors, which never quote the script.
func ReadScript(name string, in io.Reader) ([]byte, error) {
	tooLarge := fmt.Errorf("%s has more than %d KiB, the limit for a script\nlet the script download large files", name, script.MaxSize>>10)
	data, err := io.ReadAll(io.LimitReader(in, script.MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	if len(data) > script.MaxSize {
		return nil, tooLarge
	}
	if data, err = textfile.Decode(name, data); err != nil {
		return nil, err
	}
	// A carriage return by itself may be meant, as in a here-document.
	switch text := strings.ReplaceAll(string(data), "\r\n", "\n"); {
	case len(text) > script.MaxSize: // UTF-8 can be longer than UTF-16.
		return nil, tooLarge
	case strings.TrimSpace(text) == "":
		return nil, fmt.Errorf("%s is empty\nto only reboot, use a script with the command true", name)
	default:
		return []byte(text), nil
	}
}
