//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// kubeletSysctls are not namespaced, but the kubelet does not start unless it can set them.
var kubeletSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
	"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

// enterRoot makes the host's disk the root file system. It unmounts the real machine's files before it mounts
// /run, /proc, /sys and /dev, so that no symlink on the host's disk can point to those files.
func enterRoot(config bootConfig) error {
	// Relative paths keep commas and colons in the directory's name out of the overlay's options.
	if err := os.Chdir(config.Dir); err != nil {
		return err
	}
	// "base" is the Debian file system that all hosts share. "upper" has this host's changes.
	if err := mount("overlay", "root", "overlay", 0, "lowerdir=../../base,upperdir=upper,workdir=work"); err != nil {
		return fmt.Errorf("%w: YURTADM_LAB_DIR must be a directory on a file system such as ext4 or XFS", err)
	}
	// "var" is the host's own /var, which is outside the overlay.
	if err := mount("var", "root/var", "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := unix.PivotRoot("root", "root/mnt"); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if err := unix.Unmount("/mnt", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount the old root: %w", err)
	}
	if err := mountTmpfs("/run"); err != nil {
		return err
	}
	if err := errors.Join(mountProc(), mountSys(config.Cgroups), mountDev()); err != nil {
		return err
	}
	// Pods need mount propagation. These peer groups are new, so nothing propagates out of the host.
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

func mountProc() error {
	if err := mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	for _, name := range []string{"sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "mtrr"} {
		if err := bindMountSelf("/proc/"+name, unix.MS_RDONLY); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := bindMountSelf("/proc/sys/net", 0); err != nil {
		return err
	}
	for _, setting := range kubeletSysctls {
		if err := maskWithCopy("/proc/sys/"+setting, "/proc/sys/"+setting); err != nil {
			return err
		}
	}
	if err := maskWithCopy("/proc/sys/kernel/random/boot_id", "/proc/sys/kernel/random/uuid"); err != nil {
		return err
	}
	// With an empty list, swapoff -a does not affect the real machine's swap.
	return maskWithText("/proc/swaps", "Filename\tType\tSize\tUsed\tPriority\n")
}

func bindMountSelf(path string, flags uintptr) error {
	if err := mount(path, path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")
}

// maskWithCopy bind-mounts a plain file over path. The file starts as a copy of source.
func maskWithCopy(path, source string) error {
	value, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	return maskWithText(path, string(value))
}

func maskWithText(path, text string) error {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	file := filepath.Join("/run/lab", path)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		return err
	}
	return mount(file, path, "", unix.MS_BIND, "")
}

// mountSys shows the host only its own cgroups. The release_agent file is at a hierarchy's real root, so the
// host cannot access it.
func mountSys(groups cgroups) error {
	const root = "/sys/fs/cgroup"
	if err := mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if groups.isV2Only() {
		return mount("cgroup2", root, "cgroup2", 0, "")
	}
	if err := mountTmpfs(root); err != nil {
		return err
	}
	for _, g := range groups {
		if g.isV2() {
			continue
		}
		options := strings.Join(g.Controllers, ",")
		name := strings.TrimPrefix(options, "name=")
		if name != options {
			options = "none," + options
		}
		if err := mountNew("cgroup", filepath.Join(root, name), options); err != nil {
			return err
		}
		if len(g.Controllers) == 1 {
			continue
		}
		for _, controller := range g.Controllers {
			if err := os.Symlink(name, filepath.Join(root, controller)); err != nil {
				return err
			}
		}
	}
	return nil
}

func mountDev() error {
	if err := mountTmpfs("/dev"); err != nil {
		return err
	}
	for name, number := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	} {
		if err := unix.Mknod("/dev/"+name, unix.S_IFCHR|0o666, int(number)); err != nil {
			return fmt.Errorf("create /dev/%s: %w", name, err)
		}
	}
	return errors.Join(
		mountNew("devpts", "/dev/pts", "newinstance,ptmxmode=666,mode=620,gid=5"),
		os.Symlink("pts/ptmx", "/dev/ptmx"),
		os.Symlink("null", "/dev/kmsg"), // The kubelet fails if it cannot open this.
	)
}

func mountTmpfs(dir string) error { return mount("tmpfs", dir, "tmpfs", 0, "mode=755") }

func mountNew(fsType, dir, options string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return mount(fsType, dir, fsType, 0, options)
}

func mount(source, target, fsType string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fsType, flags, options); err != nil {
		return &fs.PathError{Op: strings.TrimSpace("mount " + fsType), Path: target, Err: err}
	}
	return nil
}
