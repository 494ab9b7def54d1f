package hostscript

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/script"
)

const (
	recordFormat = 1
	startFile    = "start.json"
	// wrapper.sh writes these two.
	statusFile, outputFile = "status", "output"

	// keptRecords is more than the number of PoolRuns that a cluster keeps.
	keptRecords = 50
	// maxOutputFile limits the output on disk while the script runs, and keptOutputBytes afterwards.
	maxOutputFile, keptOutputBytes = 16 << 20, 64 << 10
)

// record is the directory with a PoolRun's last attempt on this host.
type record string

// start is the content of startFile.
type start struct {
	// Retries is the PoolRun's spec.retries at this start. A failed script starts again only with a greater value.
	Retries int32     `json:"retries"`
	BootID  string    `json:"bootID"`
	Time    time.Time `json:"time"`
}

// attempt has a nil field for what has not happened.
type attempt struct {
	start      *start
	exitStatus *int32
}

func (a attempt) hasSucceeded() bool { return a.exitStatus != nil && *a.exitStatus == 0 }

func (r record) path(name string) string { return filepath.Join(string(r), name) }

// lock waits until no other process runs a script of any PoolRun.
func (r record) lock() (unlock func() error, err error) {
	dir, err := os.Open(filepath.Dir(string(r)))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir.Close, nil
}

func (r record) read() (last attempt, err error) {
	if last.start, err = durable.Load[*start](r.path(startFile), recordFormat); err != nil {
		return last, err
	}
	text, err := os.ReadFile(r.path(statusFile))
	if errors.Is(err, fs.ErrNotExist) {
		return last, nil
	} else if err != nil {
		return last, err
	}
	status, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32)
	last.exitStatus = new(int32(status))
	return last, err
}

// begin replaces the last attempt.
func (r record) begin(s start) error {
	if err := errors.Join(os.RemoveAll(r.path(statusFile)), atomicfile.WriteBytes(r.path(outputFile), 0o600, nil)); err != nil {
		return err
	}
	return durable.Save(r.path(startFile), 0o600, recordFormat, s)
}

// outputEnd returns the last keptOutputBytes bytes and the whole size. Output is not worth failing a run for, so errors are
// ignored here and below.
func (r record) outputEnd() (end []byte, size int64) {
	file, err := os.Open(r.path(outputFile))
	if err != nil {
		return nil, 0
	}
	defer file.Close()
	size, _ = file.Seek(0, io.SeekEnd)
	end, _ = io.ReadAll(io.NewSectionReader(file, max(0, size-keptOutputBytes), keptOutputBytes))
	return end, size
}

// limitRunningOutput shortens the file in place, because the script is appending to it.
func (r record) limitRunningOutput() {
	if end, size := r.outputEnd(); size > maxOutputFile {
		_ = os.WriteFile(r.path(outputFile), end, 0o600)
	}
}

// trimAndReadOutput keeps only the end of a finished script's output, and returns the part of it that a report can hold.
func (r record) trimAndReadOutput() []byte {
	end, size := r.outputEnd()
	if size > keptOutputBytes {
		_ = atomicfile.WriteBytes(r.path(outputFile), 0o600, end)
	}
	return end[max(0, len(end)-script.MaxOutput):]
}

// pruneOldestRecords deletes the oldest records. What it cannot delete is tried again at the next start.
func (r record) pruneOldestRecords() {
	parent := filepath.Dir(string(r))
	entries, _ := os.ReadDir(parent)
	var others []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() != filepath.Base(string(r)) {
			others = append(others, info)
		}
	}
	slices.SortFunc(others, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range others[min(len(others), keptRecords-1):] {
		_ = os.RemoveAll(filepath.Join(parent, old.Name()))
	}
}
