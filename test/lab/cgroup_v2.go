//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// leafCgroup is the leaf to which the processes of the owner are moved while labs run. The owner is the cgroup
// of the process that boots a host, and the parent of the lab's cgroup. On v2, a cgroup that enables controllers for
// its children must not contain processes.
const leafCgroup = "yurtadm-lab.callers"

var kubeletControllers = []string{"cpu", "cpuset", "memory", "pids"}

// delegateControllers makes the kubelet's controllers available to the children of owner.
func delegateControllers(owner string) error {
	available := readCgroupFile(owner, "cgroup.controllers")
	for _, controller := range kubeletControllers {
		// The tests of the lab itself set YURTADM_LAB_CGROUP=v2, because they run no kubelet.
		if !slices.Contains(available, controller) && !isV2WithoutControllersRequested() {
			return fmt.Errorf("the cgroup %s does not have the %s controller: put `systemd-run --scope -p Delegate=yes` before the command", owner, controller)
		}
	}
	err := enableControllers(owner)
	// Retry, because a process that forks during the move leaves its child in the old cgroup.
	for try := 0; try < 20 && errors.Is(err, unix.EBUSY); try++ {
		leaf := filepath.Join(owner, leafCgroup)
		if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := moveProcesses(owner, leaf); err != nil {
			return err
		}
		err = enableControllers(owner)
	}
	return err
}

// undelegateControllers undoes delegateControllers once the last lab under owner is removed.
func undelegateControllers(owner string) error {
	leaf := filepath.Join(owner, leafCgroup)
	if !slices.Equal(subtree(owner), []string{owner, leaf}) {
		return nil
	}
	if err := setControllers(owner, "-", readCgroupFile(owner, "cgroup.subtree_control")); err != nil {
		return err
	}
	if err := moveProcesses(leaf, owner); err != nil {
		return err
	}
	return removeCgroup(leaf)
}

func enableControllers(dir string) error {
	wanted := slices.DeleteFunc(readCgroupFile(dir, "cgroup.controllers"), func(controller string) bool {
		return controller != "io" && !slices.Contains(kubeletControllers, controller)
	})
	return setControllers(dir, "+", wanted)
}

func setControllers(dir, sign string, controllers []string) error {
	if len(controllers) == 0 {
		return nil
	}
	return writeCgroupFile(dir, "cgroup.subtree_control", sign+strings.Join(controllers, " "+sign))
}

func moveProcesses(from, to string) error {
	for _, pid := range readCgroupFile(from, "cgroup.procs") {
		if err := writeCgroupFile(to, "cgroup.procs", pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
