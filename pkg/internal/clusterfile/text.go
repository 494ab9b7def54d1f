package clusterfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\uFEFF"

// text returns the file as UTF-8 with plain line ends, however an editor saved it.
func (r *reader) text(data []byte) (string, bool) {
	if order := utf16Order(data); order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		if len(data)%2 != 0 {
			r.problems.addf(r.name, "this UTF-16 file ends in the middle of a character: save it again, as UTF-8")
			return "", false
		}
		data = []byte(string(utf16.Decode(units)))
	}
	// Files that were joined with cat have a mark at the start of each.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	text = strings.ReplaceAll(strings.TrimLeft(text, byteOrderMark), "\n"+byteOrderMark, "\n")

	line := 1
	for i, char := range text {
		switch {
		case char == '\n':
			line++
		case char == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			r.failf(line, "this line is neither UTF-8 nor UTF-16: save the file as UTF-8")
			return "", false
		case unicode.IsControl(char) && char != '\t':
			r.failf(line, "this line holds the control character %U: remove it, or check that this is a text file", char)
			return "", false
		}
	}
	return text, true
}

// utf16Order is nil for other encodings. Without a mark, the first character, which is ASCII, tells.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}), data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}), data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}
