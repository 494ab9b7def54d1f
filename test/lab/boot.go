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

// bootProgram is the argv[0] with which the running program re-executes itself to boot a host.
const bootProgram = "yurtadm-lab-boot"

// droppedCapabilities affect the whole machine from any namespace. No process in a host can have them, not even
// a privileged container.
var droppedCapabilities = []uintptr{
	unix.CAP_SYS_BOOT, unix.CAP_SYS_MODULE, unix.CAP_SYS_RAWIO, unix.CAP_SYS_TIME, unix.CAP_SYS_PACCT, unix.CAP_SYSLOG,
	unix.CAP_SYS_TTY_CONFIG, unix.CAP_WAKE_ALARM, unix.CAP_BLOCK_SUSPEND, unix.CAP_MAC_ADMIN, unix.CAP_AUDIT_READ,
	unix.CAP_SYS_RESOURCE, // would let the kubelet make this machine's programs the OOM killer's first choice
}

// Go cannot run code between fork and exec, so every program that imports this package is also the boot loader.
// An init function runs on the main thread, whose namespaces and capabilities are preserved by exec.
func init() {
	if len(os.Args) == 1 && os.Args[0] == bootProgram {
		fmt.Fprintln(os.Stderr, boot())
		os.Exit(1)
	}
}

type bootConfig struct {
	Name    string
	Dir     string
	Cgroups cgroups
}

// bootProcess is a host's first process. It waits for a line on stdin and exits at EOF, so a crash of
// the parent cannot leave a host running outside its cgroups.
type bootProcess struct {
	pid   int
	stdin io.WriteCloser
}

func (h *Host) spawn() (bootProcess, error) {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{bootProgram}, Env: []string{}}
	return h.startProcess(cmd, unix.CLONE_NEWPID|unix.CLONE_NEWNS|unix.CLONE_NEWNET|unix.CLONE_NEWUTS|unix.CLONE_NEWIPC)
}

// startProcess starts a host's first process in new namespaces. Its output goes to the file "console".
func (h *Host) startProcess(cmd *exec.Cmd, namespaces uintptr) (bootProcess, error) {
	console, err := os.Create(h.path("console"))
	if err != nil {
		return bootProcess{}, err
	}
	defer console.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = console, console, &syscall.SysProcAttr{Setsid: true, Cloneflags: namespaces}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return bootProcess{}, err
	}
	if err := cmd.Start(); err != nil {
		return bootProcess{}, fmt.Errorf("create namespaces: %w", err)
	}
	go func() { _ = cmd.Wait() }()
	return bootProcess{cmd.Process.Pid, stdin}, nil
}

func (p bootProcess) sendConfig(config bootConfig) error {
	return json.NewEncoder(p.stdin).Encode(config)
}

// boot turns this process into the host's systemd. It returns only if that fails.
func boot() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s must run as PID 1 of new namespaces", bootProgram)
	}
	// This must be the first mount call: until then, mounts could propagate to the real machine.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	var config bootConfig
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return fmt.Errorf("read the boot configuration: %w", err)
	}
	unix.Umask(0)
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("create a cgroup namespace: %w", err)
	}
	if err := enterRoot(config); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(config.Name)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	// The process may have inherited open files, such as a lock.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close files, which needs Linux 5.11: %w", err)
	}
	unix.Umask(0o022)
	args := []string{"/sbin/init"}
	if !slices.ContainsFunc(config.Cgroups, cgroup.isV2) {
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
	// exec would restore an inheritable capability.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
}
