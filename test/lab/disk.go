//go:build linux

package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/crypto/ssh"
)

const hostKeyFile = "etc/ssh/ssh_host_ed25519_key"

// maskedUnits would access the shared kernel or its devices, or only waste time. systemd-sysctl is not masked:
// it can write only the host's own network settings and the fake sysctl files.
var maskedUnits = []string{
	"systemd-modules-load.service", "systemd-binfmt.service", "systemd-random-seed.service", "systemd-pstore.service",
	"systemd-remount-fs.service", "systemd-journald-audit.socket", "modprobe@.service", "getty.target",
	"sys-kernel-config.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-fs-fuse-connections.mount",
	"dev-hugepages.mount", "proc-sys-fs-binfmt_misc.automount", "proc-sys-fs-binfmt_misc.mount",
	"fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service", "apt-daily.timer", "apt-daily-upgrade.timer",
}

// createDisk creates the host's directory. Its subdirectories "upper" and "work" belong to an overlay on the
// shared Debian file system, "base". The overlay is mounted at "root". "var" is outside the overlay, because
// containerd cannot mount its own overlays on another one.
func (h *Host) createDisk() error {
	if err := removeTree(h.path()); err != nil {
		return err
	}
	if err := errors.Join(makeDirs(h.path(), "upper/etc/ssh"), generateKey(h.path("upper", hostKeyFile))); err != nil {
		return err
	}
	return h.installSystem()
}

// installSystem creates the disk of a host that has only its SSH key. A guest's disk is one file, into which the
// files in "upper" are copied.
func (h *Host) installSystem() error {
	if err := h.writeIdentity(); err != nil {
		return err
	}
	if h.guest != nil {
		return h.createGuestDisk()
	}
	for _, dir := range []string{"work", "root", "upper/etc/systemd/system"} {
		if err := makeDirs(h.path(), dir); err != nil {
			return err
		}
	}
	if out, err := exec.Command("cp", "-a", h.lab.path("base/var"), h.path("var")).CombinedOutput(); err != nil {
		return fmt.Errorf("copy /var: %w: %s", err, out)
	}
	for _, unit := range maskedUnits {
		if err := os.Symlink("/dev/null", h.path("upper/etc/systemd/system", unit)); err != nil {
			return err
		}
	}
	return writeWorldReadable(h.path("upper/etc/resolv.conf"), fmt.Sprintf("nameserver %s\n", h.lan.address(gatewayOctet)))
}

// writeIdentity writes the host's name, its machine id and the operator's key to "upper".
func (h *Host) writeIdentity() error {
	if err := os.MkdirAll(h.path("upper/root/.ssh"), 0o700); err != nil {
		return err
	}
	operatorKey, err := readKey(h.lab.Key())
	if err != nil {
		return err
	}
	machineID := make([]byte, 16)
	_, _ = rand.Read(machineID)
	for name, text := range map[string]string{
		"etc/hostname":              h.Name + "\n",
		"etc/hosts":                 fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", h.Address, h.Name),
		"etc/machine-id":            fmt.Sprintf("%x\n", machineID),
		"root/.ssh/authorized_keys": string(ssh.MarshalAuthorizedKey(operatorKey.PublicKey())),
	} {
		if err := writeWorldReadable(h.path("upper", name), text); err != nil {
			return err
		}
	}
	return nil
}

// replaceDisk creates a fresh disk. It keeps the host's SSH key, and the marker file "cut", which exists while the
// host is disconnected.
func (h *Host) replaceDisk() error {
	kept := map[string][]byte{}
	for _, path := range []string{h.path("upper", hostKeyFile), h.path("upper", hostKeyFile+".pub"), h.path("cut")} {
		data, err := os.ReadFile(path)
		if err == nil {
			kept[path] = data
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := errors.Join(removeTree(h.path()), makeDirs(h.path(), "upper/etc/ssh")); err != nil {
		return err
	}
	for path, data := range kept {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			return err
		}
	}
	return h.installSystem()
}

// makeDirs and writeWorldReadable set modes explicitly, so that the caller's umask does not affect a host.
func makeDirs(root, dir string) error {
	if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
		return err
	}
	for ; dir != "."; dir = filepath.Dir(dir) {
		if err := os.Chmod(filepath.Join(root, dir), 0o755); err != nil {
			return err
		}
	}
	return nil
}

func writeWorldReadable(path, text string) error {
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		return err
	}
	return os.Chmod(path, 0o644)
}
