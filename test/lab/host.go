//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
)

// bootTimeout is long enough for an emulated guest on a busy machine.
const bootTimeout = 5 * time.Minute

var errPoweredOff = errors.New("the host is powered off")

// Host is one machine of a lab.
type Host struct {
	Name    string
	Address string

	lab *Lab
	lan lan
	// number is the last byte of the host's initial IP address, and of its MAC address.
	number int
	// guest is nil for a namespace host.
	guest *Guest
}

// bootState is the content of boot.json. The file is written before the host's cgroups are created, and is removed
// after they are removed.
type bootState struct {
	// MachineBootID is the real kernel's boot id. If that has changed, the other fields are stale.
	MachineBootID string  `json:"machine"`
	Cgroups       cgroups `json:"cgroups"`
	// PID is that of the host's systemd, or of a guest's QEMU. It is valid only while the process is in Cgroups.
	PID int `json:"pid"`
}

// PowerOn boots the host from its disk, unless it is on, and returns once it accepts SSH logins.
func (h *Host) PowerOn(ctx context.Context) error { return h.Boot(ctx, BootOptions{}) }

// Boot is PowerOn with options, which only a guest supports.
func (h *Host) Boot(ctx context.Context, options BootOptions) error {
	err := h.lab.withLock(func() error {
		if h.guest == nil && options != (BootOptions{}) {
			return errors.New("it shares this machine's kernel and clock: only a guest has boot options")
		}
		if _, err := h.pid(); !errors.Is(err, errPoweredOff) {
			return err
		}
		if err := h.stop(); err != nil {
			return err
		}
		if err := h.start(options); err != nil {
			return errors.Join(err, h.stop())
		}
		return nil
	})
	if err == nil {
		err = h.awaitLogin(ctx)
	}
	return h.wrapError("power on", err)
}

// PowerOff kills all the host's processes at once. That also removes its mounts, links and firewall rules. A guest
// loses what it had not written to its disk.
func (h *Host) PowerOff() error { return h.wrapError("power off", h.lab.withLock(h.stop)) }

// Reinstall powers the host off and boots it from a fresh disk. It keeps its name, address and SSH key.
func (h *Host) Reinstall(ctx context.Context) error {
	err := h.lab.withLock(func() error {
		if err := h.stop(); err != nil {
			return err
		}
		return h.replaceDisk()
	})
	if err != nil {
		return h.wrapError("reinstall", err)
	}
	return h.PowerOn(ctx)
}

// SetCPUWeight sets the host's CPU weight to that of this many other hosts together, until it is powered off.
func (h *Host) SetCPUWeight(hosts int) error {
	state, err := h.bootState()
	if err == nil {
		err = state.Cgroups.setCPUWeight(hosts)
	}
	return h.wrapError("set the CPU weight of", err)
}

// SetCPUQuota limits the host to a number of cores, such as 0.3, until it is powered off.
func (h *Host) SetCPUQuota(cores float64) error {
	state, err := h.bootState()
	if err == nil {
		err = state.Cgroups.setCPUQuota(cores)
	}
	return h.wrapError("set the CPU quota of", err)
}

// Disconnect drops all traffic to and from the host until Reconnect, also after a reboot.
func (h *Host) Disconnect() error {
	return h.setLink("disconnect", func(marker string) error { return os.WriteFile(marker, nil, 0o600) })
}

// Reconnect undoes Disconnect.
func (h *Host) Reconnect() error { return h.setLink("reconnect", os.RemoveAll) }

// Isolate cuts the host off from the other isolated hosts of its LAN, or undoes that. It still reaches the router and all
// other hosts. A reboot also ends the isolation.
func (h *Host) Isolate(isolated bool) error {
	return h.wrapError("isolate", h.lan.router.do(func() error {
		port, err := netlink.LinkByName(h.bridgePort())
		if err != nil {
			return err
		}
		return netlink.LinkSetIsolated(port, isolated)
	}))
}

func (h *Host) setLink(verb string, updateMarker func(marker string) error) error {
	return h.wrapError(verb, h.lab.withLock(func() error {
		// The marker file "cut" exists while the host is disconnected.
		if err := updateMarker(h.path("cut")); err != nil {
			return err
		}
		return h.syncBridgePort()
	}))
}

func (h *Host) start(options BootOptions) error {
	lab, err := h.lab.state()
	if err != nil {
		return err
	}
	state := bootState{}
	if state.MachineBootID, err = readBootID(); err != nil {
		return err
	}
	if state.Cgroups, err = planCgroups(h.lab.Name+"-"+lab.ID, h.Name); err != nil {
		return err
	}
	if h.guest != nil {
		return h.startGuest(state, options)
	}
	process, err := h.spawn()
	if err != nil {
		return err
	}
	defer process.stdin.Close()
	if err := h.registerProcess(state, process.pid); err != nil {
		return err
	}
	if err := h.createInterface(process.pid); err != nil {
		return err
	}
	return process.sendConfig(bootConfig{Name: h.Name, Dir: h.path(), Cgroups: state.Cgroups})
}

// registerProcess records the host's first process, and moves it into the host's cgroups.
func (h *Host) registerProcess(state bootState, pid int) error {
	state.PID = pid
	if err := writeState(h.path("boot.json"), state); err != nil {
		return err
	}
	return state.Cgroups.create(pid)
}

func (h *Host) stop() error {
	state, err := h.bootState()
	if errors.Is(err, errPoweredOff) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := state.Cgroups.destroy(state.PID); err != nil {
		return err
	}
	return os.Remove(h.path("boot.json"))
}

func (h *Host) bootState() (bootState, error) {
	state, err := readState[bootState](h.path("boot.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return state, errPoweredOff
	}
	if err != nil {
		return state, err
	}
	machine, err := readBootID()
	if err != nil {
		return state, err
	}
	if state.MachineBootID != machine {
		return state, errPoweredOff
	}
	return state, state.Cgroups.validate()
}

// pid returns the PID of the host's systemd, or of a guest's QEMU.
func (h *Host) pid() (int, error) {
	state, err := h.bootState()
	if err != nil {
		return 0, err
	}
	// A single scan can miss a process that is moving between two cgroups.
	for range 3 {
		if slices.Contains(state.Cgroups.processes(), state.PID) {
			return state.PID, nil
		}
	}
	return 0, errPoweredOff
}

func (h *Host) awaitLogin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(ctx, 30*time.Second)
		_, err := h.run(attempt, "true", nil)
		cancel()
		if err == nil {
			return nil
		}
		if errors.Is(err, errPoweredOff) || ctx.Err() != nil {
			console, _ := os.ReadFile(h.path("console"))
			return fmt.Errorf("wait for SSH login: %w\n%s", err, console[max(0, len(console)-4000):])
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (h *Host) path(parts ...string) string {
	return h.lab.path(append([]string{"hosts", h.Name}, parts...)...)
}

func (h *Host) wrapError(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, h.Name, err)
}

func readBootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}
