package session

import (
	"os"
	"path/filepath"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// maxLogFiles is the number of log files that are kept in yurtadm's home directory, ~/.yurtadm by default.
const maxLogFiles = 200

// NewLog creates a run's log file, and removes the oldest ones.
func (h Home) NewLog(command string) (*os.File, error) {
	dir := filepath.Join(string(h), "logs")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	logs := lists.Filter(entries, func(entry os.DirEntry) bool {
		matched, _ := filepath.Match("????????T??????Z-*.log", entry.Name())
		return matched
	})
	for _, old := range logs[:max(len(logs)-maxLogFiles+1, 0)] {
		_ = os.Remove(filepath.Join(dir, old.Name())) // Another run may have removed it already.
	}
	return os.CreateTemp(dir, time.Now().UTC().Format("20060102T150405Z")+"-"+command+"-*.log")
}
