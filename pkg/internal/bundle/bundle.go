// Package bundle writes an archive of text files with secrets redacted.
package bundle

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"sync"
	"time"
)

// Writer is safe for concurrent use.
type Writer struct {
	mu       sync.Mutex
	zipped   *gzip.Writer
	archive  *tar.Writer
	redactor redactor
	err      error
}

// NewWriter writes a gzipped tar archive. It redacts the known secrets, and anything that looks like a secret.
func NewWriter(to io.Writer, known ...string) *Writer {
	zipped := gzip.NewWriter(to)
	return &Writer{zipped: zipped, archive: tar.NewWriter(zipped), redactor: newRedactor(known)}
}

// Add adds a file. If it is incomplete, reason is the cause, and is appended to it.
func (w *Writer) Add(name string, text []byte, reason error) {
	if reason != nil {
		text = slices.Concat(text, []byte("\nincomplete: "+reason.Error()+"\n"))
	}
	text = w.redactor.redact(text)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = w.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()})
	}
	if w.err == nil {
		_, w.err = w.archive.Write(text)
	}
}

// Close returns the first write error.
func (w *Writer) Close() error { return errors.Join(w.err, w.archive.Close(), w.zipped.Close()) }
