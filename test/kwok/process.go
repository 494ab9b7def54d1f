//go:build linux

package kwok

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// process is a child process that is killed when this program exits.
type process struct {
	name   string
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// spawn starts a program in dir, and appends its output to a log there.
func spawn(dir string, env []string, path string, args ...string) (*process, error) {
	p := &process{name: filepath.Base(path), cmd: exec.Command(path, args...), exited: make(chan struct{})}
	p.log = filepath.Join(dir, p.name+".log")
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	// The caller's kubeconfig, proxy and kwok settings must not reach the child.
	p.cmd.Env = append([]string{"HOME=" + dir}, env...)
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	started := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the parent thread exits, so keep that thread alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // exitError reports the exit status.
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	return p, nil
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It fails only when the process has exited.
	<-p.exited
}

// exitError is nil while the process runs.
func (p *process) exitError() error {
	select {
	case <-p.exited:
	default:
		return nil
	}
	log, _ := os.ReadFile(p.log)
	return fmt.Errorf("%s exited (%s); the last lines of %s are:\n%s", p.name, p.cmd.ProcessState, p.log, log[max(0, len(log)-2000):])
}

// Usage is the resource usage of a process since it started.
type Usage struct {
	CPU time.Duration
	// PeakMemory is the largest resident set, in bytes.
	PeakMemory int64
}

func (p *process) usage() (Usage, error) {
	dir := "/proc/" + strconv.Itoa(p.cmd.Process.Pid)
	stat, err := os.ReadFile(dir + "/stat")
	if err != nil {
		return Usage{}, err
	}
	status, err := os.ReadFile(dir + "/status")
	if err != nil {
		return Usage{}, err
	}
	// proc_pid_stat(5): utime and stime are the 12th and 13th fields after the name, in 1/100 s.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var user, system, kib int64
	if _, err := fmt.Sscan(fields[11]+" "+fields[12]+" "+peak, &user, &system, &kib); err != nil {
		return Usage{}, fmt.Errorf("read the usage of %s from %s: %w", p.name, dir, err)
	}
	return Usage{CPU: time.Duration(user+system) * 10 * time.Millisecond, PeakMemory: kib << 10}, nil
}

// freePorts returns n distinct loopback ports that nothing listens on.
func freePorts(n int) ([]string, error) {
	var ports []string
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		ports = append(ports, strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
