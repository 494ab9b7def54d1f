package session

import (
	"os"
	"path/filepath"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// keptLogs is how many runs' logs stay in Home.
const keptLogs = 200

// NewLog makes a run's log file, and removes the oldest.
func (h Home) NewLog(command string) (*os.File, error) {
	dir := filepath.Join(string(h), "logs")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	ours := lists.Filter(entries, func(entry os.DirEntry) bool {
		is, _ := filepath.Match("????????T??????Z-*.log", entry.Name())
		return is
	})
	for _, old := range ours[:max(len(ours)-keptLogs+1, 0)] {
		_ = os.Remove(filepath.Join(dir, old.Name())) // Another run may be quicker.
	}
	return os.CreateTemp(dir, time.Now().UTC().Format("20060102T150405Z")+"-"+command+"-*.log")
}
