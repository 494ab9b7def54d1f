//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	guestDiskFile = "disk.raw"
	// guestPackages include neither iptables nor nftables, nor an NTP client. tiny-initramfs saves the time of
	// starting udev twice.
	guestPackages = "tiny-initramfs,systemd,systemd-sysv,systemd-resolved,udev,dbus,openssh-server,sudo,iproute2,kmod,procps,curl"
	// guestSetup runs on this machine, with the guest's root directory as $1.
	guestSetup = `set -e
cp "$1"/boot/vmlinuz-* "$1/../kernel"
chroot "$1" mktirfs --auto-modules=no --microcode=no --include-modules=virtio_pci,virtio_blk,ext4,crc32c_generic -o /initrd "$(ls "$1/lib/modules")"
mv "$1/initrd" "$1/../initrd"
echo '/dev/vda / ext4 defaults 0 0' >"$1/etc/fstab"
chroot "$1" systemctl --quiet enable systemd-networkd
chroot "$1" systemctl --quiet mask getty.target systemd-networkd-wait-online.service apt-daily.timer apt-daily-upgrade.timer`
)

// basePath is the directory with the kernel, the initramfs and the disk that all guests of this Debian version
// and architecture start from.
func (g Guest) basePath() (string, error) {
	return cachePath("guest-"+g.release()+"-"+g.Arch, guestPackages+guestSetup)
}

func (g Guest) buildBase(ctx context.Context) error {
	base, err := g.basePath()
	if err != nil {
		return err
	}
	return buildOnce(base, func(dir string) error {
		root := filepath.Join(dir, "root")
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		err := bootstrap(ctx, g.release(), root, "--architectures="+g.Arch, "--include="+guestPackages+",linux-image-cloud-"+g.Arch,
			"--customize-hook="+guestSetup)
		if err != nil {
			return err
		}
		// mmdebstrap copies this machine's file.
		resolvConf := filepath.Join(root, "etc/resolv.conf")
		if err := errors.Join(os.RemoveAll(resolvConf), os.Symlink("../run/systemd/resolve/stub-resolv.conf", resolvConf)); err != nil {
			return err
		}
		// Without the extended options, the guest would spend its first minutes on zeroing tables.
		mkfs := exec.CommandContext(ctx, "mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", "-d", root, filepath.Join(dir, guestDiskFile), "12G")
		if out, err := mkfs.CombinedOutput(); err != nil {
			return fmt.Errorf("create a guest's disk, which needs the package e2fsprogs: %w: %s", err, out)
		}
		return removeTree(root)
	})
}

// createGuestDisk copies the base disk, and then copies into it the files that are specific to this host, which are
// in its directory "upper".
func (h *Host) createGuestDisk() error {
	base, err := h.guest.basePath()
	if err != nil {
		return err
	}
	if out, err := exec.Command("cp", "--sparse=always", filepath.Join(base, guestDiskFile), h.path(guestDiskFile)).CombinedOutput(); err != nil {
		return fmt.Errorf("copy the disk: %w: %s", err, out)
	}
	// The management interface is the lab's own link to the guest, and is unrelated to the management API.
	if err := errors.Join(
		makeDirs(h.path("upper"), filepath.Dir(networkdConfigFile)),
		writeWorldReadable(h.path("upper", networkdConfigFile), h.networkdConfig()),
		writeWorldReadable(h.path("upper/etc/systemd/network/10-management.network"), networkFile(managementHardwareAddress, managementGuestIP)),
	); err != nil {
		return err
	}
	var script strings.Builder
	err = fs.WalkDir(os.DirFS(h.path("upper")), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			fmt.Fprintf(&script, "cd /%s\nrm %s\nwrite upper/%s %[2]s\n", filepath.Dir(name), entry.Name(), name)
		}
		return err
	})
	if err != nil {
		return err
	}
	// debugfs edits a file system without mounting it. It ignores "rm" of a missing file.
	edit := exec.Command("debugfs", "-w", "-f", "-", guestDiskFile)
	edit.Dir, edit.Stdin = h.path(), strings.NewReader(script.String())
	if out, err := edit.CombinedOutput(); err != nil || strings.Count(string(out), "Allocated inode") != strings.Count(script.String(), "\nwrite ") {
		return errors.Join(err, fmt.Errorf("copy files to the disk: %s", out))
	}
	return nil
}

// CopyFromDisk copies directories of a guest that is powered off to a directory of this machine. The files are as
// the next boot will find them. Directories that the guest does not have are skipped.
func (h *Host) CopyFromDisk(to string, dirs ...string) error {
	if _, err := h.pid(); h.guest == nil || !errors.Is(err, errPoweredOff) {
		return h.wrapError("read the disk of", errors.New("it is not a guest that is powered off"))
	}
	disk := h.path(guestDiskFile)
	if out, err := exec.Command("e2fsck", "-p", "-E", "journal_only", disk).CombinedOutput(); err != nil {
		return h.wrapError("replay the journal of", fmt.Errorf("%w: %s", err, out))
	}
	var script strings.Builder
	for _, dir := range dirs {
		if err := os.MkdirAll(filepath.Join(to, filepath.Dir(dir)), 0o700); err != nil {
			return err
		}
		fmt.Fprintf(&script, "rdump %s .%s\n", dir, filepath.Dir(dir))
	}
	dump := exec.Command("debugfs", "-f", "-", disk)
	dump.Dir, dump.Stdin = to, strings.NewReader(script.String())
	if out, err := dump.CombinedOutput(); err != nil {
		return h.wrapError("read the disk of", fmt.Errorf("%w: %s", err, out))
	}
	return nil
}
