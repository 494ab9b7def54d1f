package clusterfile

import (
	"strings"
	"unicode"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

const byteOrderMark = "\uFEFF"

// text returns the file as UTF-8 with plain line ends, however an editor saved it.
func (r *reader) text(data []byte) (string, bool) {
	data, err := textfile.DecodeUTF8(r.name, data)
	if err != nil {
		r.problems.add("", err)
		return "", false
	}
	text := textfile.UnixLines(data)
	// Files that were joined with cat have a mark at the start of each.
	text = strings.ReplaceAll(strings.TrimLeft(text, byteOrderMark), "\n"+byteOrderMark, "\n")

	line := 1
	for _, char := range text {
		switch {
		case char == '\n':
			line++
		case unicode.IsControl(char) && char != '\t':
			r.failf(line, "this line holds the control character %U: remove it, or check that this is a text file", char)
			return "", false
		}
	}
	return text, true
}
