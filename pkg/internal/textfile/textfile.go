// Package textfile decodes the text files that users write: UTF-8, or UTF-16 with a byte order mark.
package textfile

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ToUTF8WithoutBOM drops a byte order mark, and turns UTF-16 that has one into UTF-8. It checks nothing, so it
// suits files that may hold any bytes.
func ToUTF8WithoutBOM(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// Decode is ToUTF8WithoutBOM for a file that must be text. name is used in errors. Other bytes that are not
// UTF-8, as in a Latin-1 comment, stay as they are.
func Decode(name string, data []byte) ([]byte, error) {
	text, err := ToUTF8WithoutBOM(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if before, _, found := bytes.Cut(text, []byte{0}); found {
		return nil, encodingError(name, before, "this line has a zero byte, so the file is binary, or UTF-16 without a byte order mark")
	}
	// The decoder replaces an incomplete character with U+FFFD.
	if before, _, found := bytes.Cut(text, []byte(string(utf8.RuneError))); found && !bytes.HasSuffix(data, text) {
		return nil, encodingError(name, before, "this line is not valid UTF-16")
	}
	return text, nil
}

// DecodeUTF8 is Decode for formats that allow only Unicode, such as YAML.
func DecodeUTF8(name string, data []byte) ([]byte, error) {
	text, err := Decode(name, data)
	for at := 0; at < len(text); {
		char, size := utf8.DecodeRune(text[at:])
		if char == utf8.RuneError && size == 1 {
			return nil, encodingError(name, text[:at], "this line is not valid UTF-8")
		}
		at += size
	}
	return text, err
}

// Read reads a file and decodes it.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Decode(path, data)
}

// UnixLines returns text with "\n" for every kind of line ending.
func UnixLines(text []byte) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
}

// encodingError does not quote the line, because the file may contain secrets.
func encodingError(name string, before []byte, reason string) error {
	return fmt.Errorf("%s:%d: %s: save the file as UTF-8", name, strings.Count(UnixLines(before), "\n")+1, reason)
}
