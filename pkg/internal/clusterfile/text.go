package clusterfile

import (
	"strings"
	"unicode"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

const byteOrderMark = "\uFEFF"

// decodeText returns the file as UTF-8 with LF line endings.
func (r *reader) decodeText(data []byte) (string, bool) {
	data, err := textfile.DecodeUTF8(r.name, data)
	if err != nil {
		r.problems.add("", err)
		return "", false
	}
	text := textfile.UnixLines(data)
	// Files that were concatenated with cat may each start with a byte order mark.
	text = strings.ReplaceAll(strings.TrimLeft(text, byteOrderMark), "\n"+byteOrderMark, "\n")

	line := 1
	for _, char := range text {
		switch {
		case char == '\n':
			line++
		case unicode.IsControl(char) && char != '\t':
			r.failf(line, "this line contains the control character %U: remove it, or check that this is a text file", char)
			return "", false
		}
	}
	return text, true
}
