//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A guest has a second network interface, which leads only to the network namespace of its QEMU. The lab logs in
// through it. Its addresses are link-local, so nothing on the guest takes one for the host's address.
const (
	managementInterface                = "mgmt"
	managementLabIP, managementGuestIP = "169.254.77.1", "169.254.77.2"
	managementHardwareAddress          = "02:77:00:00:ff:ff"
)

// Guest describes a virtual machine with stock Debian. A zero field gets its default.
type Guest struct {
	// Debian is 12 or 13, the default.
	Debian int `json:"debian"`
	// Arch is amd64 or arm64. The default is this machine's.
	Arch string `json:"arch"`
	// MemoryMiB is 2048 by default, and CPUs is 2.
	MemoryMiB int `json:"memoryMiB"`
	CPUs      int `json:"cpus"`

	FirstBoot BootOptions `json:"-"`
}

// BootOptions apply to one boot of a guest.
type BootOptions struct {
	// Clock is the time of the hardware clock at power on. By default it is correct.
	Clock time.Time
	// KernelArgs are added to the kernel's command line.
	KernelArgs string
}

// prepare sets the defaults, and builds the disk that the guest starts from.
func (g *Guest) prepare(ctx context.Context) error {
	g.Debian, g.Arch, g.MemoryMiB, g.CPUs = cmp.Or(g.Debian, 13), cmp.Or(g.Arch, runtime.GOARCH), cmp.Or(g.MemoryMiB, 2048), cmp.Or(g.CPUs, 2)
	switch {
	case g.release() == "":
		return fmt.Errorf("a guest cannot run Debian %d: use 12 or 13", g.Debian)
	case g.machine().qemu == "":
		return fmt.Errorf("a guest cannot have the architecture %q: use amd64 or arm64", g.Arch)
	case g.MemoryMiB < 256 || g.CPUs < 1:
		return errors.New("a guest needs at least 256 MiB of memory and one CPU")
	}
	if _, err := exec.LookPath(g.machine().qemu); err != nil {
		return fmt.Errorf("a guest for %s needs the package %s: %w", g.Arch, g.machine().debianPackage, err)
	}
	return g.buildBase(ctx)
}

func (g Guest) release() string { return map[int]string{12: "bookworm", 13: "trixie"}[g.Debian] }

// machine is how QEMU runs one architecture.
type machine struct{ qemu, debianPackage, board, emulatedCPU, console string }

// machine chooses old CPU models, because emulating newer instructions is slower than the code that avoids them.
func (g Guest) machine() machine {
	return map[string]machine{
		"amd64": {"qemu-system-x86_64", "qemu-system-x86", "pc", "Nehalem", "ttyS0"},
		"arm64": {"qemu-system-aarch64", "qemu-system-arm", "virt", "cortex-a72", "ttyAMA0"},
	}[g.Arch]
}

// canUseKVM also checks an x86 CPU for hardware virtualization. Without that, /dev/kvm can belong to a module that
// runs only kernels that were built for it.
func (g Guest) canUseKVM() bool {
	if g.Arch != runtime.GOARCH || unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) != nil {
		return false
	}
	info, _ := os.ReadFile("/proc/cpuinfo")
	return g.Arch != "amd64" || slices.ContainsFunc(strings.Fields(string(info)), func(flag string) bool { return flag == "vmx" || flag == "svm" })
}

// qemuCommand expects the tap devices of the guest's two interfaces as the file descriptors 3 and 4.
func (h *Host) qemuCommand(options BootOptions) ([]string, error) {
	base, err := h.guest.basePath()
	if err != nil {
		return nil, err
	}
	m, clock := h.guest.machine(), "utc"
	if !options.Clock.IsZero() {
		clock = options.Clock.UTC().Format("2006-01-02T15:04:05")
	}
	cpu, kernelArgs := []string{"-accel", "kvm", "-cpu", "host"}, options.KernelArgs
	if !h.guest.canUseKVM() {
		// With random addresses, QEMU 7 translates the C library again for each process, which then starts 2.7 times slower.
		// High-resolution timers wake Go programs thousands of times a second, and each context switch empties QEMU's caches.
		cpu, kernelArgs = []string{"-accel", "tcg", "-cpu", m.emulatedCPU}, "norandmaps highres=off init_on_alloc=0 "+kernelArgs
	}
	return slices.Concat([]string{m.qemu, "-machine", m.board}, cpu, []string{
		"-smp", strconv.Itoa(h.guest.CPUs), "-m", strconv.Itoa(h.guest.MemoryMiB), "-rtc", "base=" + clock,
		"-nodefaults", "-display", "none", "-serial", "stdio",
		"-kernel", base + "/kernel", "-initrd", base + "/initrd",
		"-append", fmt.Sprintf("root=/dev/vda rw console=%s quiet mitigations=off %s", m.console, kernelArgs),
		// This machine does not lose power with the guest, so QEMU need not sync what the guest has written.
		"-drive", "file=" + guestDiskFile + ",format=raw,if=virtio,cache=unsafe", "-device", "virtio-rng-pci",
		"-netdev", "tap,id=lan,fd=3", "-device", "virtio-net-pci,romfile=,netdev=lan,mac=" + hardwareAddress(h.number).String(),
		"-netdev", "tap,id=management,fd=4", "-device", "virtio-net-pci,romfile=,netdev=management,mac=" + managementHardwareAddress,
	}), nil
}

func (h *Host) startGuest(state bootState, options BootOptions) error {
	qemu, err := h.qemuCommand(options)
	if err != nil {
		return err
	}
	// The shell waits for a line on stdin, so QEMU starts only after its cgroups and network are set up.
	cmd := exec.Command("sh", append([]string{"-c", `read -r _ && exec "$@" </dev/null`, "sh"}, qemu...)...)
	cmd.Dir = h.path()
	defer func() {
		for _, tap := range cmd.ExtraFiles {
			_ = tap.Close()
		}
	}()
	err = h.lan.router.do(func() error {
		for _, name := range []string{h.bridgePort(), managementInterface} {
			tap, err := createTap(name)
			if err != nil {
				return fmt.Errorf("add a tap device, which needs /dev/net/tun: %w", err)
			}
			cmd.ExtraFiles = append(cmd.ExtraFiles, tap)
		}
		return nil
	})
	if err != nil {
		return err
	}
	process, err := h.startProcess(cmd, unix.CLONE_NEWNET)
	if err != nil {
		return err
	}
	defer process.stdin.Close()
	if err := h.registerProcess(state, process.pid); err != nil {
		return err
	}
	if err := errors.Join(h.connectManagement(process.pid), h.syncBridgePort()); err != nil {
		return err
	}
	_, err = io.WriteString(process.stdin, "\n")
	return err
}

// createTap creates a tap device in the current thread's namespace. It exists until the file is closed.
func createTap(name string) (*os.File, error) {
	if err := deleteLink(name); err != nil {
		return nil, err
	}
	tap := &netlink.Tuntap{
		LinkAttrs: linkAttrs(name), Mode: netlink.TUNTAP_MODE_TAP, NonPersist: true, Queues: 1,
		Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return nil, err
	}
	return tap.Fds[0], netlink.LinkSetUp(tap)
}

// connectManagement moves the management interface's tap device to the namespace of QEMU.
func (h *Host) connectManagement(pid int) error {
	err := h.lan.router.do(func() error {
		return netlink.LinkSetNsPid(&netlink.Device{LinkAttrs: linkAttrs(managementInterface)}, pid)
	})
	if err != nil {
		return err
	}
	return networkNamespaceOf(pid).do(func() error { return bringUp(managementInterface, managementLabIP) })
}

const networkdConfigFile = "etc/systemd/network/10-lan.network"

// networkdConfig returns the content of networkdConfigFile.
func (h *Host) networkdConfig() string {
	router := h.lan.address(gatewayOctet)
	return networkFile(hardwareAddress(h.number).String(), h.Address) + fmt.Sprintf("Gateway=%s\nDNS=%[1]s\n", router)
}

// networkFile returns systemd-networkd's settings for an interface.
func networkFile(hardwareAddress, address string) string {
	return fmt.Sprintf("[Match]\nMACAddress=%s\n[Network]\nAddress=%s/24\n", hardwareAddress, address)
}
