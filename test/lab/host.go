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
)

const bootTimeout = 90 * time.Second

var errOff = errors.New("the power is off")

// Host is one machine of a lab.
type Host struct {
	Name    string
	Address string

	lab    *Lab
	lan    lan
	number int
}

// bootState is boot.json, which is written before the things it names exist and removed after they are gone.
type bootState struct {
	// Machine is the real kernel's boot id. Under another, the rest means nothing.
	Machine string  `json:"machine"`
	Cgroups cgroups `json:"cgroups"`
	// PID is the host's systemd, but only as long as it is found in Cgroups.
	PID int `json:"pid"`
}

// PowerOn boots the host from its disk, unless it is on, and returns once it takes logins.
func (h *Host) PowerOn(ctx context.Context) error {
	err := h.lab.locked(func() error {
		if _, err := h.pid(); !errors.Is(err, errOff) {
			return err
		}
		if err := h.stop(); err != nil {
			return err
		}
		if err := h.start(); err != nil {
			return errors.Join(err, h.stop())
		}
		return nil
	})
	if err == nil {
		err = h.awaitLogin(ctx)
	}
	return h.explain("power on", err)
}

// PowerOff kills all the host's processes at once. Mounts, links and firewall rules go with them.
func (h *Host) PowerOff() error { return h.explain("power off", h.lab.locked(h.stop)) }

// Reinstall cuts the power and boots the host from a fresh disk. It keeps its name, address and SSH key.
func (h *Host) Reinstall(ctx context.Context) error {
	err := h.lab.locked(func() error {
		if err := h.stop(); err != nil {
			return err
		}
		return h.replaceDisk()
	})
	if err != nil {
		return h.explain("reinstall", err)
	}
	return h.PowerOn(ctx)
}

// Weigh gives the host as much of the machine's busy CPUs as so many other hosts get together, until its power is cut.
func (h *Host) Weigh(hosts int) error {
	state, err := h.bootState()
	if err == nil {
		err = state.Cgroups.weigh(hosts)
	}
	return h.explain("weigh", err)
}

// Cut makes the network drop all that the host sends or is sent, until Mend, also across a boot.
func (h *Host) Cut() error {
	return h.setLink("cut off", func(marker string) error { return os.WriteFile(marker, nil, 0o600) })
}

// Mend undoes Cut.
func (h *Host) Mend() error { return h.setLink("reconnect", os.RemoveAll) }

func (h *Host) setLink(verb string, mark func(marker string) error) error {
	return h.explain(verb, h.lab.locked(func() error {
		if err := mark(h.path("cut")); err != nil {
			return err
		}
		return h.plug()
	}))
}

func (h *Host) start() error {
	lab, err := h.lab.state()
	if err != nil {
		return err
	}
	state := bootState{}
	if state.Machine, err = machineBoot(); err != nil {
		return err
	}
	if state.Cgroups, err = planCgroups(h.lab.Name+"-"+lab.ID, h.Name); err != nil {
		return err
	}
	process, err := h.spawn()
	if err != nil {
		return err
	}
	defer process.gate.Close()
	state.PID = process.pid
	if err := writeState(h.path("boot.json"), state); err != nil {
		return err
	}
	if err := state.Cgroups.create(process.pid); err != nil {
		return err
	}
	if err := h.wire(process.pid); err != nil {
		return err
	}
	return process.release(bootPlan{Name: h.Name, Dir: h.path(), Cgroups: state.Cgroups})
}

func (h *Host) stop() error {
	state, err := h.bootState()
	if errors.Is(err, errOff) {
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
		return state, errOff
	}
	if err != nil {
		return state, err
	}
	machine, err := machineBoot()
	if err != nil {
		return state, err
	}
	if state.Machine != machine {
		return state, errOff
	}
	return state, state.Cgroups.check()
}

// pid is that of the host's systemd.
func (h *Host) pid() (int, error) {
	state, err := h.bootState()
	if err != nil {
		return 0, err
	}
	// A process that moves between two cgroups can slip past one look.
	for range 3 {
		if slices.Contains(state.Cgroups.processes(), state.PID) {
			return state.PID, nil
		}
	}
	return 0, errOff
}

func (h *Host) awaitLogin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	for {
		_, err := h.run(ctx, "true", nil)
		if err == nil {
			return nil
		}
		if errors.Is(err, errOff) || ctx.Err() != nil {
			console, _ := os.ReadFile(h.path("console"))
			return fmt.Errorf("waited for a login, and last saw: %w\n%s", err, console)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (h *Host) path(parts ...string) string {
	return h.lab.path(append([]string{"hosts", h.Name}, parts...)...)
}

func (h *Host) explain(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, h.Name, err)
}

func machineBoot() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}
