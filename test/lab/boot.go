//go:build linux

package lab

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// bootProgram is the name under which the running program starts itself again to become a host.
const bootProgram = "yurtadm-lab-boot"

// droppedCapabilities act on the whole machine from any namespace. No process in a host can have them,
// not even a privileged container.
var droppedCapabilities = []uintptr{
	unix.CAP_SYS_BOOT, unix.CAP_SYS_MODULE, unix.CAP_SYS_RAWIO, unix.CAP_SYS_TIME, unix.CAP_SYS_PACCT, unix.CAP_SYSLOG,
	unix.CAP_SYS_TTY_CONFIG, unix.CAP_WAKE_ALARM, unix.CAP_BLOCK_SUSPEND, unix.CAP_MAC_ADMIN, unix.CAP_AUDIT_READ,
	unix.CAP_SYS_RESOURCE, // would let the kubelet make this machine's programs the OOM killer's first choice
}

// Go cannot run code between fork and exec, so every program that imports this package doubles as the
// boot loader. An init function runs on the main thread, whose namespaces and capabilities exec keeps.
func init() {
	if len(os.Args) == 1 && os.Args[0] == bootProgram {
		fmt.Fprintln(os.Stderr, boot())
		os.Exit(1)
	}
}

type bootPlan struct {
	Name    string
	Dir     string
	Cgroups cgroups
}

// heldProcess is the first process of new namespaces. It waits for its plan and ends if none comes, so
// a crash cannot leave a host running outside its cgroups.
type heldProcess struct {
	pid  int
	gate io.WriteCloser
}

func (h *Host) spawn() (heldProcess, error) {
	console, err := os.Create(h.path("console"))
	if err != nil {
		return heldProcess{}, err
	}
	defer console.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{bootProgram}, Env: []string{}, Stdout: console, Stderr: console,
		SysProcAttr: &syscall.SysProcAttr{
			Setsid:     true,
			Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		},
	}
	gate, err := cmd.StdinPipe()
	if err != nil {
		return heldProcess{}, err
	}
	if err := cmd.Start(); err != nil {
		return heldProcess{}, fmt.Errorf("make namespaces: %w", err)
	}
	go func() { _ = cmd.Wait() }()
	return heldProcess{cmd.Process.Pid, gate}, nil
}

func (p heldProcess) release(plan bootPlan) error { return json.NewEncoder(p.gate).Encode(plan) }

// boot turns this process into the host's systemd. It returns only if that fails.
func boot() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s runs only in namespaces of its own", bootProgram)
	}
	// Before any other mount: until this is done, mounts could spread to the real machine.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	var plan bootPlan
	if err := json.NewDecoder(os.Stdin).Decode(&plan); err != nil {
		return fmt.Errorf("read the plan: %w", err)
	}
	unix.Umask(0)
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a cgroup namespace: %w", err)
	}
	if err := enterRoot(plan); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(plan.Name)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	// The caller's own caller may have left files open, such as a lock.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close files, which needs Linux 5.11: %w", err)
	}
	unix.Umask(0o022)
	args := []string{"/sbin/init"}
	if !slices.ContainsFunc(plan.Cgroups, cgroup.isV2) {
		// systemd would mount the v2 hierarchy itself, where the host has no cgroup of its own.
		args = append(args, "systemd.legacy_systemd_cgroup_controller=1")
	}
	return fmt.Errorf("start systemd: %w", unix.Exec(args[0], args, []string{"container=lab"}))
}

func dropCapabilities() error {
	for _, capability := range droppedCapabilities {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
	}
	// An inheritable capability would come back at exec.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
}
