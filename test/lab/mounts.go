//go:build linux

package lab

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// mountEntry is a line of /proc/self/mountinfo.
type mountEntry struct {
	root, point, fsType string
	options             []string
}

func readMounts() ([]mountEntry, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	return parseMounts(string(table)), err
}

func parseMounts(table string) []mountEntry {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var mounts []mountEntry
	for line := range strings.Lines(table) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		if dash := slices.Index(fields, "-"); dash > 4 && dash+3 < len(fields) {
			mounts = append(mounts, mountEntry{unescape(fields[3]), unescape(fields[4]), fields[dash+1], strings.Split(fields[dash+3], ",")})
		}
	}
	return mounts
}

// removeTree is os.RemoveAll, except that it fails if a file system is mounted at or under dir.
func removeTree(dir string) error {
	mounts, err := readMounts()
	if err != nil {
		return err
	}
	for _, m := range mounts {
		if isWithin(m.point, dir) {
			return fmt.Errorf("something is mounted at %s: unmount it and try again", m.point)
		}
	}
	return os.RemoveAll(dir)
}

func isWithin(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}
