package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/mountinfo"
)

// host is the directory at which the pod sees the host's root directory, with all its mounts.
type host string

// checkMounted fails if a file system that should contain dir is not mounted, as after a boot with the option nofail.
// A volume created then would be on the wrong disk, and hidden when the right one returns. One deleted would keep its data.
func (h host) checkMounted(dir string) error {
	mountPoints, err := h.fstabMountPoints()
	if err != nil {
		return err
	}
	resolvedDir, err := securejoin.SecureJoin(string(h), dir)
	if err != nil {
		return err
	}
	for _, mountPoint := range mountPoints {
		resolved, err := securejoin.SecureJoin(string(h), mountPoint)
		// Another file system that fails, such as an NFS share, must not block volumes.
		if err != nil || !strings.HasPrefix(resolvedDir, resolved+"/") {
			continue
		}
		if mounted, err := mountinfo.Mounted(resolved); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if !mounted {
			return fmt.Errorf("%s is in /etc/fstab but is not mounted, and %s is on it: mount it, or remove its line", mountPoint, dir)
		}
	}
	return nil
}

// fstabMountPoints returns the mount points in /etc/fstab, except the root directory.
func (h host) fstabMountPoints() ([]string, error) {
	path, err := securejoin.SecureJoin(string(h), "/etc/fstab")
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var mountPoints []string
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) > 1 && !strings.HasPrefix(fields[0], "#") && filepath.IsAbs(fields[1]) && filepath.Clean(fields[1]) != "/" {
			mountPoints = append(mountPoints, fields[1])
		}
	}
	return mountPoints, err
}
