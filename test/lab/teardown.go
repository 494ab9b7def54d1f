//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const teardownTimeout = time.Minute

// destroy kills the processes in a host's cgroups and removes the cgroups. systemd is the PID of the host's
// init process or, for a guest, of its QEMU.
func (groups cgroups) destroy(systemd int) error {
	deadline := time.Now().Add(teardownTimeout)
	for {
		groups.kill(systemd)
		groups.thaw()
		err := groups.remove()
		if !errors.Is(err, unix.EBUSY) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("timed out after %s waiting for the processes %v to exit: %w", teardownTimeout, groups.processes(), err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// kill signals only processes that are still in the cgroups after their pidfd was opened, so it never kills a
// process that reuses a PID. systemd is killed first, because it would restart the others.
func (groups cgroups) kill(systemd int) {
	handles := map[int]*os.Process{}
	for _, pid := range groups.processes() {
		if process, err := os.FindProcess(pid); err == nil {
			handles[pid] = process
		}
	}
	members := groups.processes()
	if i := slices.Index(members, systemd); i > 0 {
		members[0], members[i] = members[i], members[0]
	}
	for _, pid := range members {
		if process := handles[pid]; process != nil {
			_ = process.Kill() // It may have exited already. If it keeps running, destroy reports that.
		}
	}
	for _, process := range handles {
		_ = process.Release()
	}
}

// thaw unfreezes the cgroups, because on v1 a frozen process does not exit even on SIGKILL. runc freezes a
// container while it updates it.
func (groups cgroups) thaw() {
	for _, g := range groups {
		if g.has("freezer") {
			for _, dir := range subtree(g.hostDir()) {
				_ = writeCgroupFile(dir, "freezer.state", "THAWED")
			}
		}
	}
}

func (groups cgroups) remove() error {
	if len(groups.processes()) > 0 {
		return unix.EBUSY
	}
	for _, g := range groups {
		for _, dir := range slices.Backward(subtree(g.hostDir())) {
			if err := removeCgroup(dir); err != nil {
				return err
			}
		}
		if len(subtree(g.labDir())) > 1 {
			continue
		}
		if err := removeCgroup(g.labDir()); err != nil {
			return err
		}
		if groups.isV2Only() {
			// g.Owner, the parent of the lab's cgroup, may be gone: systemd removes a scope as soon as it is empty.
			if err := undelegateControllers(g.Owner); err != nil && len(subtree(g.Owner)) > 0 {
				return err
			}
		}
	}
	return nil
}

// processes lists the PIDs in the cgroups. Every process is in every hierarchy, so reading the first is enough.
func (groups cgroups) processes() []int {
	if len(groups) == 0 {
		return nil
	}
	var pids []int
	for _, dir := range subtree(groups[0].hostDir()) {
		for _, word := range readCgroupFile(dir, "cgroup.procs") {
			// A process that this pid namespace cannot see is listed as 0.
			if pid, err := strconv.Atoi(word); err == nil && pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// subtree lists a cgroup and its descendants, parents first. They may be created or removed concurrently.
func subtree(root string) []string {
	var dirs []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func removeCgroup(dir string) error {
	if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
	}
	return nil
}
