//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/test/lab"
)

var seed = flag.Uint64("seed", 1, "selects the hosts at which faults are injected, and in make test also the steps")

// fault is a way in which a command is interrupted.
// killFault kills yurtadm, linkFault interrupts a host's network, and powerFault powers a host off and on.
type fault string

const (
	noFault    fault = ""
	killFault  fault = "kill"
	linkFault  fault = "link"
	powerFault fault = "power"
)

// faultInjector interrupts a command as each step begins, and runs the command again until it succeeds. The steps are
// the ids that yurtadm -v prints, so the test has no list of them.
type faultInjector struct {
	*testSetup
	args []string
	// hosts are the hosts that can get the fault when a step does not run on one specific host.
	hosts []string
	// faultAt returns the fault for the nth step.
	faultAt func(n int) fault

	random   *rand.Rand
	seen     []string
	injected int
}

func faultAtEveryStep(f fault) func(int) fault { return func(int) fault { return f } }

// oneFaultOfEachKind places the faults at random among the first steps.
func oneFaultOfEachKind(steps int) func(int) fault {
	faults := append([]fault{killFault, linkFault, powerFault}, make([]fault, steps-3)...)
	rand.New(rand.NewPCG(*seed, 0)).Shuffle(steps, func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return func(n int) fault { return append(faults, noFault)[min(n, steps)] }
}

// runWithFaults runs a command until it succeeds, and returns the number of injected faults.
func (s *testSetup) runWithFaults(t *testing.T, faultAt func(int) fault, hosts string, args ...string) int {
	fi := &faultInjector{testSetup: s, args: args, hosts: strings.Fields(hosts), faultAt: faultAt, random: rand.New(rand.NewPCG(*seed, 1))}
	startTime, runs, failed := time.Now(), 0, 0
	// A run may fail while a host is still recovering, but only for a limited time.
	for lastProgress := time.Now(); ; runs++ {
		before := fi.injected
		killed, err := fi.runOnce(t)
		if err == nil && !killed {
			break
		}
		if fi.injected > before {
			lastProgress = time.Now()
		}
		if !killed {
			failed++
			t.Logf("run %d: %v", runs+1, err)
			require.Less(t, time.Since(lastProgress), 3*time.Minute, "retries make no progress")
			time.Sleep(2 * time.Second)
		}
	}
	t.Logf("yurtadm %s survived %d faults in %d steps, with %d runs, of which %d failed, in %s",
		args[0], fi.injected, len(fi.seen), runs+1, failed, time.Since(startTime).Round(time.Second))
	return fi.injected
}

func (fi *faultInjector) runOnce(t *testing.T) (killed bool, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	cmd := fi.command(ctx, repoPath(t, "bin", "yurtadm"), append(slices.Clone(fi.args), "-v")...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	require.NoError(t, cmd.Start())

	stepStart := regexp.MustCompile(`^ *[0-9.]+s  (.+?): \[([a-z-]+)\] .* \.\.\.$`)
	for lines := bufio.NewScanner(stdout); !killed && lines.Scan(); {
		if step := stepStart.FindStringSubmatch(lines.Text()); step != nil {
			killed = fi.injectAtStep(t, cmd.Process, step[1], step[2])
		}
	}
	_, _ = io.Copy(io.Discard, stdout)
	if err = cmd.Wait(); err != nil {
		err = fmt.Errorf("%w\n%s", err, &stderr)
	}
	require.NoError(t, ctx.Err(), "yurtadm timed out after %s", fi.seen[max(len(fi.seen)-1, 0):])
	return killed, err
}

// suspend stops a process with SIGSTOP, and returns false if it has already exited.
func suspend(t *testing.T, process *os.Process) bool {
	require.NoError(t, process.Signal(syscall.SIGSTOP))
	const stopped = 5 // CLD_STOPPED
	for {
		var info unix.Siginfo
		if err := unix.Waitid(unix.P_PID, process.Pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil); !errors.Is(err, unix.EINTR) {
			require.NoError(t, err)
			return info.Code == stopped
		}
	}
}

// injectAtStep injects a fault the first time that a step begins at a location, which is where
// yurtadm -v says that the step runs. All control planes are treated as one location, and all nodes as another.
func (fi *faultInjector) injectAtStep(t *testing.T, yurtadm *os.Process, location, step string) (killed bool) {
	target := fi.lab.Host(fi.hosts[fi.random.IntN(len(fi.hosts))])
	if i := slices.IndexFunc(fi.lab.Hosts(), func(h *lab.Host) bool { return h.Address == location }); i >= 0 {
		target = fi.lab.Hosts()[i]
		location = strings.TrimRight(target.Name, "0123456789")
	}
	if step = location + ": " + step; slices.Contains(fi.seen, step) {
		return false
	}
	f := fi.faultAt(len(fi.seen))
	if fi.seen = append(fi.seen, step); f == noFault {
		return false
	}
	// Suspend yurtadm, or it could run steps on other hosts that would then get no fault.
	if !suspend(t, yurtadm) {
		return false
	}
	fi.injected++
	t.Logf("%s: %s on %s at %q", time.Now().Format(time.TimeOnly), f, target.Name, step)
	switch f {
	case killFault:
		require.NoError(t, yurtadm.Kill())
		return true
	case linkFault:
		// A short outage only delays TCP, so also close the host's connections, as a long outage would.
		require.NoError(t, target.Disconnect())
		fi.runOn(t, target.Name, fmt.Sprintf("ss -K not dst %s and not dst 127.0.0.0/8 >/dev/null; sleep 1", target.Address))
		require.NoError(t, target.Reconnect())
	case powerFault:
		require.NoError(t, errors.Join(target.Disconnect(), target.PowerOff(), target.PowerOn(t.Context()), target.Reconnect()))
	}
	require.NoError(t, yurtadm.Signal(syscall.SIGCONT))
	return false
}
