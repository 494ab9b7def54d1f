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

var seed = flag.Uint64("seed", 1, "picks the hosts that faults strike, and in make test the steps")

// fault is a way in which a command is interrupted.
type fault string

const (
	none  fault = ""
	kill  fault = "kill"
	link  fault = "link"
	power fault = "power"
)

// chain interrupts a command as each step begins, and runs it again until it succeeds. The steps are
// the ids that yurtadm -v announces, so the test has no list of them.
type chain struct {
	*site
	args []string
	// hosts may be struck for a step of the cluster as a whole.
	hosts []string
	// faultAt says what happens at the nth step.
	faultAt func(n int) fault

	random *rand.Rand
	seen   []string
	struck int
}

func always(f fault) func(int) fault { return func(int) fault { return f } }

// few has one fault of each kind among the first steps.
func few(steps int) func(int) fault {
	faults := append([]fault{kill, link, power}, make([]fault, steps-3)...)
	rand.New(rand.NewPCG(*seed, 0)).Shuffle(steps, func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return func(n int) fault { return append(faults, none)[min(n, steps)] }
}

// interrupt runs a chain, and returns how many faults it had.
func (s *site) interrupt(t *testing.T, faultAt func(int) fault, hosts string, args ...string) int {
	c := &chain{site: s, args: args, hosts: strings.Fields(hosts), faultAt: faultAt, random: rand.New(rand.NewPCG(*seed, 1))}
	began, runs, failed := time.Now(), 0, 0
	// A run may be refused while a host is still coming back, but not for long.
	for progress := time.Now(); ; runs++ {
		before := c.struck
		killed, err := c.once(t)
		if err == nil && !killed {
			break
		}
		if c.struck > before {
			progress = time.Now()
		}
		if !killed {
			failed++
			t.Logf("run %d: %v", runs+1, err)
			require.Less(t, time.Since(progress), 3*time.Minute, "running it again does not help")
			time.Sleep(2 * time.Second)
		}
	}
	t.Logf("yurtadm %s survived %d faults in %d steps, with %d runs, of which %d ended in an error, in %s",
		args[0], c.struck, len(c.seen), runs+1, failed, time.Since(began).Round(time.Second))
	return c.struck
}

func (c *chain) once(t *testing.T) (killed bool, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	cmd := c.command(ctx, checkout(t, "bin", "yurtadm"), append(slices.Clone(c.args), "-v")...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	require.NoError(t, cmd.Start())

	begins := regexp.MustCompile(`^ *[0-9.]+s  (.+?): \[([a-z-]+)\] .* \.\.\.$`)
	for lines := bufio.NewScanner(stdout); !killed && lines.Scan(); {
		if step := begins.FindStringSubmatch(lines.Text()); step != nil {
			killed = c.at(t, cmd.Process, step[1], step[2])
		}
	}
	_, _ = io.Copy(io.Discard, stdout)
	if err = cmd.Wait(); err != nil {
		err = fmt.Errorf("%w\n%s", err, &stderr)
	}
	require.NoError(t, ctx.Err(), "it hangs after %s", c.seen[max(len(c.seen)-1, 0):])
	return killed, err
}

// hold stops a process, and reports false if it had already ended.
func hold(t *testing.T, process *os.Process) bool {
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

// at strikes if the step is new. Control planes count as one place, and so do nodes.
func (c *chain) at(t *testing.T, yurtadm *os.Process, place, step string) (killed bool) {
	victim := c.lab.Host(c.hosts[c.random.IntN(len(c.hosts))])
	if i := slices.IndexFunc(c.lab.Hosts(), func(h *lab.Host) bool { return h.Address == place }); i >= 0 {
		victim = c.lab.Hosts()[i]
		place = strings.TrimRight(victim.Name, "0123456789")
	}
	if step = place + ": " + step; slices.Contains(c.seen, step) {
		return false
	}
	f := c.faultAt(len(c.seen))
	if c.seen = append(c.seen, step); f == none {
		return false
	}
	// While it is held, it begins no step on other hosts that would go by unharmed.
	if !hold(t, yurtadm) {
		return false
	}
	c.struck++
	t.Logf("%s: %s on %s at %q", time.Now().Format(time.TimeOnly), f, victim.Name, step)
	switch f {
	case kill:
		require.NoError(t, yurtadm.Kill())
		return true
	case link:
		// A short cut only delays TCP, so the host also gives its connections up, as it would after a long one.
		require.NoError(t, victim.Disconnect())
		c.on(t, victim.Name, fmt.Sprintf("ss -K not dst %s and not dst 127.0.0.0/8 >/dev/null; sleep 1", victim.Address))
		require.NoError(t, victim.Reconnect())
	case power:
		require.NoError(t, errors.Join(victim.Disconnect(), victim.PowerOff(), victim.PowerOn(t.Context()), victim.Reconnect()))
	}
	require.NoError(t, yurtadm.Signal(syscall.SIGCONT))
	return false
}
