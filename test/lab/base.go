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

// buildBase returns the directory of the Debian root file system that all hosts share, and builds it if
// necessary.
func buildBase(ctx context.Context) (string, error) {
	cache := os.Getenv("YURTADM_CACHE")
	if cache == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(home, ".cache", "yurtadm")
	}
	cache, err := filepath.Abs(filepath.Join(cache, "lab"))
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	key := sha256.Sum256([]byte(packages))
	base := filepath.Join(cache, fmt.Sprintf("%s-%x", debianRelease, key[:8]))
	return base, withLock(cache, func() error {
		if _, err := os.Stat(base); err == nil {
			return nil
		}
		partial := base + ".partial"
		if err := removeTree(partial); err != nil {
			return err
		}
		if err := bootstrap(ctx, partial); err != nil {
			return err
		}
		return os.Rename(partial, base)
	})
}

func bootstrap(ctx context.Context, dir string) error {
	// The mirror is explicit, because this machine's apt sources may be for another distribution.
	mirror := cmp.Or(os.Getenv("YURTADM_DEBIAN_MIRROR"), "http://deb.debian.org/debian")
	cmd := exec.CommandContext(ctx, "mmdebstrap", "--mode=root", "--variant=apt", "--format=directory", "--include="+packages,
		`--customize-hook=rm "$1"/etc/ssh/ssh_host_*`, debianRelease, dir, mirror)
	// mmdebstrap mounts /dev, /proc and /sys in dir. In separate namespaces, those mounts and its child
	// processes are removed when it exits.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the hosts' file system, which needs the packages mmdebstrap and debian-archive-keyring: %w\n%s",
			err, out[max(0, len(out)-2000):])
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}
