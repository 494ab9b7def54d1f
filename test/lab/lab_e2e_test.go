//go:build linux && e2e

package lab

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const crashVariable = "YURTADM_LAB_TEST_CRASH"

func newLab(t *testing.T, name string, hosts ...string) *Lab {
	t.Helper()
	l, err := Create(t.Context(), name)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Destroy()) })
	require.NoError(t, l.AddHosts(t.Context(), hosts...))
	return l
}

func run(t *testing.T, h *Host, script string) string {
	t.Helper()
	out, err := h.Run(t.Context(), script)
	require.NoError(t, err)
	return strings.TrimSpace(out)
}

// sshProbe returns a script that succeeds if the host's sshd is reachable.
func sshProbe(h *Host) string {
	return fmt.Sprintf("timeout 2 bash -c 'head -c 4 </dev/tcp/%s/22' | grep -q SSH-", h.Address)
}

// newRemovalCheck records the processes and cgroups of a running host, and returns a check that they were
// removed.
func newRemovalCheck(t *testing.T, h *Host) func() {
	t.Helper()
	state, err := h.bootState()
	require.NoError(t, err)
	var processes []*os.Process
	for _, pid := range state.Cgroups.processes() {
		process, err := os.FindProcess(pid)
		require.NoError(t, err)
		processes = append(processes, process)
	}
	require.Greater(t, len(processes), 2)
	return func() {
		t.Helper()
		for _, process := range processes {
			if process.Signal(unix.Signal(0)) == nil {
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
				require.NotRegexp(t, `State:\s+[SDT]`, string(status))
			}
		}
		for _, g := range state.Cgroups {
			require.NoDirExists(t, g.labDir())
		}
	}
}

// eachCgroupVersion runs test on this machine's cgroups and, if those are v1, on its v2 hierarchy too.
func eachCgroupVersion(t *testing.T, test func(t *testing.T)) {
	t.Run("native cgroups", test)
	groups, err := planCgroups("any-lab", "any-host")
	require.NoError(t, err)
	if len(groups) > 1 && groups[len(groups)-1].isV2() {
		t.Run("cgroup v2", func(t *testing.T) {
			t.Setenv("YURTADM_LAB_CGROUP", "v2")
			test(t)
		})
	}
}

func TestHostsCanBePoweredOffAndDisconnected(t *testing.T) {
	l := newLab(t, "selftest", "one", "two")
	one, two := l.Host("one"), l.Host("two")
	require.Equal(t, "10.77.0.12", two.Address)
	require.NotEqual(t, run(t, one, "cat /etc/machine-id"), run(t, two, "cat /etc/machine-id"))
	require.ErrorContains(t, l.AddHosts(t.Context(), "one"), "already")

	out, err := l.Command(t.Context(), "ssh", "-F", "none", "-i", l.Key(), "-o", "BatchMode=yes",
		"-o", "UserKnownHostsFile="+l.KnownHosts(), "root@"+two.Address, "hostname").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, "two\n", string(out))

	routes, err := l.Command(t.Context(), "ip", "-4", "route").Output()
	require.NoError(t, err)
	require.Regexp(t, `^10\.77\.0\.0/24 dev br0 .*\n$`, string(routes), "the only route stays in the lab")

	conn, err := l.DialContext(t.Context(), "tcp", one.Address+":22")
	require.NoError(t, err)
	defer conn.Close()
	banner, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.Contains(t, banner, "OpenSSH")

	run(t, one, sshProbe(two))
	require.NoError(t, two.Disconnect())
	run(t, one, "if "+sshProbe(two)+"; then exit 1; fi")

	firstBoot := run(t, two, `echo net.ipv4.ip_forward=1 >/etc/sysctl.d/test.conf; echo kept >/var/kept; touch /run/lost
		nft add table lost; cat /proc/sys/kernel/random/boot_id`)
	require.NoError(t, two.PowerOff())
	_, err = two.Run(t.Context(), "true")
	require.ErrorIs(t, err, errPoweredOff)
	require.NoError(t, two.PowerOn(t.Context()))
	require.NotEqual(t, firstBoot, run(t, two, "cat /proc/sys/kernel/random/boot_id"))
	require.Equal(t, "kept\n1", run(t, two, "test ! -e /run/lost; nft list tables; cat /var/kept /proc/sys/net/ipv4/ip_forward"))
	require.Equal(t, "0", run(t, one, "cat /proc/sys/net/ipv4/ip_forward"))

	run(t, one, "if "+sshProbe(two)+"; then exit 1; fi")
	require.NoError(t, two.Reconnect())
	run(t, one, "ip neighbour flush all; "+sshProbe(two))
}

func TestHostsAreIsolatedFromTheRealMachine(t *testing.T) {
	eachCgroupVersion(t, func(t *testing.T) {
		h := newLab(t, "selftest", "one").Host("one")
		require.Equal(t, "running", run(t, h, "systemctl is-system-running --wait || systemctl --failed"))
		require.Empty(t, run(t, h, `find /proc/sys /proc/irq -type f -writable ! -path '/proc/sys/net/*' -fstype proc
			find /sys/fs/cgroup -name release_agent; find /dev -type b; test ! -w /proc/sysrq-trigger; test ! -w /sys/kernel`))

		var bounding uint64
		_, err := fmt.Sscanf(run(t, h, "grep CapBnd /proc/1/status"), "CapBnd: %x", &bounding)
		require.NoError(t, err)
		require.Zero(t, bounding&(1<<unix.CAP_SYS_BOOT|1<<unix.CAP_SYS_TIME|1<<unix.CAP_SYS_MODULE))

		// No driver has major number 60, so without the device filter the error would be "No such device".
		require.Contains(t, run(t, h, "mknod /dev/none b 60 0; cat /dev/none 2>&1 || true"), "Operation not permitted")

		run(t, h, "mkdir /var/inner; mount -t tmpfs tmpfs /var/inner; touch /var/inner/file")
		require.NoFileExists(t, h.path("var/inner/file"))
	})
}

func TestAFrozenHostIsRemoved(t *testing.T) {
	eachCgroupVersion(t, func(t *testing.T) {
		l := newLab(t, "selftest", "one")
		run(t, l.Host("one"), `sleep 1000 &>/dev/null &
			if cd /sys/fs/cgroup/freezer; then file=freezer.state value=FROZEN; else cd /sys/fs/cgroup; file=cgroup.freeze value=1; fi
			mkdir ice; echo $! >ice/cgroup.procs; echo $value >ice/$file`)
		requireRemoved := newRemovalCheck(t, l.Host("one"))
		require.NoError(t, l.Destroy())
		requireRemoved()
		require.NoDirExists(t, l.dir)
	})
}

func TestAHostThatShutItselfDownBootsAgain(t *testing.T) {
	h := newLab(t, "selftest", "one").Host("one")
	_, _ = h.Run(t.Context(), "systemctl poweroff") // The connection may close before the command returns.
	require.Eventually(t, func() bool { _, err := h.pid(); return err != nil }, 30*time.Second, 50*time.Millisecond)
	require.NoError(t, h.PowerOn(t.Context()))
}

func TestACrashedLabIsRemovedWithoutAffectingOtherLabs(t *testing.T) {
	if os.Getenv(crashVariable) != "" {
		newLab(t, "selftest", "one")
		require.NoError(t, unix.Kill(os.Getpid(), unix.SIGKILL))
		select {}
	}
	neighbour := newLab(t, "selftest-neighbour", "one")
	crash := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	crash.Env = append(os.Environ(), crashVariable+"=1")
	out, err := crash.CombinedOutput()
	require.ErrorContains(t, err, "killed", "%s", out)

	crashed, err := Open("selftest")
	require.NoError(t, err)
	requireRemoved := newRemovalCheck(t, crashed.Host("one"))
	fresh := newLab(t, "selftest")
	requireRemoved()
	require.Empty(t, fresh.Hosts())
	require.NoError(t, fresh.Destroy())
	require.NoDirExists(t, fresh.dir)
	_, err = Open("selftest")
	require.ErrorIs(t, err, ErrNotRunning)
	require.Equal(t, "one", run(t, neighbour.Host("one"), "hostname"))
}

func TestAStalePidIsNotKilled(t *testing.T) {
	unrelated := exec.CommandContext(t.Context(), "sleep", "60")
	require.NoError(t, unrelated.Start())
	l := newLab(t, "selftest", "one")
	h := l.Host("one")
	state, err := h.bootState()
	require.NoError(t, err)
	require.NoError(t, h.PowerOff())
	state.PID = unrelated.Process.Pid

	require.NoError(t, writeState(h.path("boot.json"), state))
	require.NoError(t, h.PowerOff())

	// Simulate a reboot of this machine: the files remain, but the namespace is no longer mounted.
	state.MachineBootID = "an earlier boot"
	require.NoError(t, writeState(h.path("boot.json"), state))
	require.NoError(t, l.operatorNetns().remove())
	_, err = Open(l.Name)
	require.ErrorIs(t, err, ErrNotRunning)
	require.NoError(t, Remove(l.Name))
	require.NoDirExists(t, l.dir)

	require.NoError(t, unrelated.Process.Signal(unix.SIGTERM))
	require.ErrorContains(t, unrelated.Wait(), "terminated")
}

func TestRemovalStopsAtAMount(t *testing.T) {
	l := newLab(t, "selftest")
	data := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(data, "file"), nil, 0o600))
	point := l.path("a mount")
	require.NoError(t, os.Mkdir(point, 0o700))
	require.NoError(t, mount(data, point, "", unix.MS_BIND, ""))
	defer func() { require.NoError(t, unix.Unmount(point, 0)) }()
	require.ErrorContains(t, l.Destroy(), "mounted at "+point)
	require.FileExists(t, filepath.Join(data, "file"))
}

func TestAHostCanReuseAnotherHostsAddress(t *testing.T) {
	l := newLab(t, "selftest", "one", "two", "three")
	one, two, three := l.Host("one"), l.Host("two"), l.Host("three")
	inherited := two.Address
	run(t, three, sshProbe(two)) // This fills its ARP cache.

	require.ErrorContains(t, one.SetAddress(t.Context(), inherited), "two has")
	require.ErrorContains(t, one.SetAddress(t.Context(), "10.77.0.1"), "from 10.77.0.11 to 10.77.0.250")
	require.NoError(t, two.SetAddress(t.Context(), "10.77.0.14"))
	require.NoError(t, one.SetAddress(t.Context(), inherited))
	require.ErrorContains(t, l.AddHosts(t.Context(), "four"), "which two has")

	requireMoved := func() {
		t.Helper()
		out, err := l.Command(t.Context(), "ssh", "-F", "none", "-i", l.Key(), "-o", "BatchMode=yes",
			"-o", "UserKnownHostsFile="+l.KnownHosts(), "root@"+inherited, "hostname").CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Equal(t, "one\n", string(out))
		run(t, three, sshProbe(one)+"; "+sshProbe(two))
		require.Equal(t, inherited+" one", run(t, l.Host("one"), "ip route get 192.0.2.1 >/dev/null; grep one /etc/hosts"))
	}
	requireMoved()
	require.NoError(t, one.PowerOff())
	require.NoError(t, l.Host("one").PowerOn(t.Context()))
	requireMoved()
}
