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

// destroy kills what runs in a host's cgroups and removes them. systemd is the host's first process.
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
			return fmt.Errorf("waited %s for the processes %v to die: %w", teardownTimeout, groups.processes(), err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// kill signals only processes that were in the cgroups after a handle on them was taken, so a pid that
// has passed to another process is never hit. systemd goes first, or it would restart the others.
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
			_ = process.Kill() // It may be dead already. If it lives on, destroy says so.
		}
	}
	for _, process := range handles {
		_ = process.Release()
	}
}

// thaw lets frozen processes die: on v1, even SIGKILL waits for that. runc freezes a container to change it.
func (groups cgroups) thaw() {
	for _, g := range groups {
		if g.has("freezer") {
			for _, dir := range subtree(g.hostDir()) {
				_ = writeControl(dir, "freezer.state", "THAWED")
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
		if groups.onlyV2() {
			// systemd removes a scope as soon as it is empty.
			if err := undelegate(g.Owner); err != nil && len(subtree(g.Owner)) > 0 {
				return err
			}
		}
	}
	return nil
}

// processes lists what runs in the cgroups. Every process is in every hierarchy, so the first will do.
func (groups cgroups) processes() []int {
	if len(groups) == 0 {
		return nil
	}
	var pids []int
	for _, dir := range subtree(groups[0].hostDir()) {
		for _, word := range readControl(dir, "cgroup.procs") {
			// A process that this pid namespace cannot see is listed as 0.
			if pid, err := strconv.Atoi(word); err == nil && pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// subtree lists a cgroup and those beneath it, parents first. They may come and go meanwhile.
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
