//go:build linux

package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// The Debian release of the hosts, and the packages that are installed in addition.
	debianRelease = "bookworm"
	packages      = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,kmod,procps,curl,nftables"
)

// buildBase returns the directory of the Debian root file system that all namespace hosts share, and builds it if
// necessary.
func buildBase(ctx context.Context) (string, error) {
	base, err := cachePath(debianRelease, packages)
	if err != nil {
		return "", err
	}
	return base, buildOnce(base, func(dir string) error { return bootstrap(ctx, debianRelease, dir, "--include="+packages) })
}

// cachePath returns a path in the cache that changes with buildInputs.
func cachePath(name, buildInputs string) (string, error) {
	cache := os.Getenv("YURTADM_CACHE")
	if cache == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(home, ".cache", "yurtadm")
	}
	key := sha256.Sum256([]byte(buildInputs))
	return filepath.Abs(filepath.Join(cache, "lab", fmt.Sprintf("%s-%x", name, key[:8])))
}

// buildOnce creates the directory path with build, unless it exists.
func buildOnce(path string, build func(dir string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return withLock(filepath.Dir(path), func() error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		partial := path + ".partial"
		if err := removeTree(partial); err != nil {
			return err
		}
		if err := build(partial); err != nil {
			return err
		}
		f, err := os.Open(partial)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := unix.Syncfs(int(f.Fd())); err != nil {
			return err
		}
		return os.Rename(partial, path)
	})
}

// bootstrap installs a Debian release in dir.
func bootstrap(ctx context.Context, release, dir string, options ...string) error {
	// The mirror is explicit, because this machine's apt sources may be for another distribution.
	mirror := cmp.Or(os.Getenv("YURTADM_DEBIAN_MIRROR"), "http://deb.debian.org/debian")
	cmd := exec.CommandContext(ctx, "mmdebstrap", append(options, "--mode=root", "--variant=apt", "--format=directory",
		`--customize-hook=rm "$1"/etc/ssh/ssh_host_*`, release, dir, mirror)...)
	// mmdebstrap mounts /dev, /proc and /sys in dir. In separate namespaces, those mounts and its child
	// processes are removed when it exits.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the hosts' file system, which needs the packages mmdebstrap and debian-archive-keyring: %w\n%s",
			err, out[max(0, len(out)-2000):])
	}
	return nil
}
