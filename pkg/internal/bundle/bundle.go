// Package bundle writes an archive of text from which secrets are taken out.
package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"regexp"
	"slices"
	"sync"
	"time"
)

const (
	hidden = "(hidden)"
	// shortest keeps a value such as "1" from being hidden wherever it occurs.
	shortest = 6
)

// secretShapes match secrets by their look. The first group is kept.
var secretShapes = []*regexp.Regexp{
	regexp.MustCompile(`()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)`),
	regexp.MustCompile(`(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b`),
	regexp.MustCompile(`()\beyJ[\w-]+\.[\w-]*\.[\w-]+`),
	regexp.MustCompile(`(://[^/\s:@]*:)[^/\s@]+@`),
	regexp.MustCompile(`(?i)((?:passw(?:or)?d|passphrase|secret|token|key-data)\\?"?(?:=|: ?)\\?"?)[^\s"\\]+`),
}

// Writer is safe for concurrent use.
type Writer struct {
	mu      sync.Mutex
	zipped  *gzip.Writer
	archive *tar.Writer
	known   []string
	err     error
}

// NewWriter writes a gzipped tar archive. It hides the known secrets, and whatever looks like one.
func NewWriter(to io.Writer, known ...string) *Writer {
	known = slices.DeleteFunc(slices.Clone(known), func(secret string) bool { return len(secret) < shortest })
	// One secret may hold another.
	slices.SortFunc(known, func(a, b string) int { return len(b) - len(a) })
	zipped := gzip.NewWriter(to)
	return &Writer{zipped: zipped, archive: tar.NewWriter(zipped), known: known}
}

// Add adds a file. If it could not be had in full, the file ends with the reason.
func (w *Writer) Add(name string, text []byte, reason error) {
	if reason != nil {
		text = slices.Concat(text, []byte("\nincomplete: "+reason.Error()+"\n"))
	}
	for _, secret := range w.known {
		text = bytes.ReplaceAll(text, []byte(secret), []byte(hidden))
	}
	for _, shape := range secretShapes {
		text = shape.ReplaceAll(text, []byte("${1}"+hidden))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = w.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()})
	}
	if w.err == nil {
		_, w.err = w.archive.Write(text)
	}
}

// Close returns the first error in writing.
func (w *Writer) Close() error { return errors.Join(w.err, w.archive.Close(), w.zipped.Close()) }
