//go:build linux

package host

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// shellHost simulates sshd, with a login shell that prints text at startup. The end-to-end tests use a real sshd.
type shellHost struct{ Host }

func (shellHost) Run(ctx context.Context, cmd Command) error {
	line, err := commandLine(cmd.Args)
	if err != nil {
		return err
	}
	login := exec.CommandContext(ctx, "sh", "-c", "echo Welcome; "+readAndRunShellCommand)
	stdin, err := login.StdinPipe()
	if err != nil {
		return err
	}
	go func() {
		defer stdin.Close()
		if _, err := io.WriteString(stdin, line); err == nil && cmd.Stdin != nil {
			_, _ = io.Copy(stdin, cmd.Stdin)
		}
	}()
	if cmd.Stdout != nil {
		login.Stdout = &shellStartupOutputFilter{to: cmd.Stdout}
	}
	var stderr tailBuffer
	login.Stderr = &stderr
	err = login.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &ExitError{Program: cmd.Args[0], Status: exit.ExitCode(), Stderr: stderr.String()}
	}
	return err
}

func (h shellHost) Write(ctx context.Context, files ...File) error { return write(ctx, h, files) }

func TestArgumentsAndInputArePassedUnchanged(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// $nl is the shell variable in which the command line keeps a newline.
	pieces := []string{"'", `"`, `\`, "\n", "$(echo no)", "`", "$nl", " ", "\t", "!", "*", "ü", ";", "%s", "\r", outputMarker}
	args := []string{""}
	for range 300 {
		var arg strings.Builder
		for range random.IntN(6) {
			arg.WriteString(pieces[random.IntN(len(pieces))])
		}
		args = append(args, arg.String())
	}
	cmd := Script(`printf '%s\0' "$@"; cat`, args...)
	cmd.Stdin = strings.NewReader("first\nsecond")
	out, err := Output(t.Context(), shellHost{}, cmd)
	require.NoError(t, err)
	require.Equal(t, append(args, "first\nsecond"), strings.Split(string(out), "\x00"))

	require.ErrorContains(t, shellHost{}.Run(t.Context(), Cmd("echo", "a\x00b")), "NUL")
}

func TestOutputMarkerIsFoundAcrossWrites(t *testing.T) {
	var out bytes.Buffer
	w := &shellStartupOutputFilter{to: &out}
	for _, b := range []byte("greeting\n" + outputMarker + "real") {
		_, err := w.Write([]byte{b})
		require.NoError(t, err)
	}
	require.Equal(t, "real", out.String())
}

func TestSyncWritesOnlyWhatDiffers(t *testing.T) {
	h, dir := shellHost{}, t.TempDir()
	files := []File{NewFile(dir+"/it's new/a b", 0o600, []byte("a")), NewFile(dir+"/empty", 0o755, nil)}
	require.NoError(t, Sync(t.Context(), h, files...))
	differing, err := DiffFiles(t.Context(), h, files)
	require.NoError(t, err)
	require.Empty(t, differing)

	require.NoError(t, os.Chmod(files[0].Path, 0o644))
	differing, err = DiffFiles(t.Context(), h, files)
	require.NoError(t, err)
	require.Len(t, differing, 1)
	require.Equal(t, files[0].Path, differing[0].Path)

	data, err := ReadFile(t.Context(), h, files[0].Path)
	require.NoError(t, err)
	require.Equal(t, "a", string(data))
	_, err = ReadFile(t.Context(), h, dir+"/absent")
	require.ErrorIs(t, err, fs.ErrNotExist)
	names, err := List(t.Context(), h, dir)
	require.NoError(t, err)
	require.Equal(t, []string{"empty", "it's new"}, names)
}

type onClose struct {
	io.Reader
	closed func()
}

func (c onClose) Close() error {
	c.closed()
	return nil
}

func TestBatchedFilesAreWrittenSeparately(t *testing.T) {
	random, dir := rand.NewChaCha8([32]byte{1}), t.TempDir()
	sizes := append([]int{0, 1, 64 << 10, 64<<10 + 1, uploadBatchBytes - 1, uploadBatchBytes, uploadBatchBytes, 0}, rand.New(random).Perm(60)...)
	var (
		files []File
		open  int
	)
	for i, size := range sizes {
		data := make([]byte, size)
		_, _ = random.Read(data)
		file := NewFile(filepath.Join(dir, strconv.Itoa(i)), 0o640, data)
		file.Open = func() (io.ReadCloser, error) {
			open++
			require.Equal(t, 1, open, "sources open at once")
			return onClose{bytes.NewReader(data), func() { open-- }}, nil
		}
		files = append(files, file)
	}
	require.NoError(t, Local().Write(t.Context(), files...))
	differing, err := DiffFiles(t.Context(), Local(), files)
	require.NoError(t, err)
	require.Empty(t, differing)
}

func TestLargeFileGetsItsOwnQueueAndNoFileIsLost(t *testing.T) {
	files := []File{{Size: 1 << 30}}
	for size := range int64(20) {
		files = append(files, File{Size: size << 20})
	}
	queues := splitIntoQueues(files)
	require.Len(t, queues, uploadSessions)
	require.Equal(t, files[:1], queues[0])
	require.ElementsMatch(t, files, slices.Concat(queues...))
	require.Empty(t, splitIntoQueues(nil))
}

func TestCorruptUploadKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	file := NewFile(path, 0o600, []byte("whole"))
	file.Open = NewFile(path, 0o600, []byte("wh")).Open

	err := shellHost{}.Write(t.Context(), NewFile(dir+"/before", 0o600, []byte("a")), file, NewFile(dir+"/later", 0o600, []byte("b")))
	require.ErrorContains(t, err, "write "+path+": checksum mismatch after upload")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "old", string(data))
	left, err := filepath.Glob(dir + "/*")
	require.NoError(t, err)
	require.Equal(t, []string{dir + "/before", path}, left)
}

func TestLockReportsItsHolderUntilReleased(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	unlock, err := Lock(t.Context(), shellHost{}, path, "the first")
	require.NoError(t, err)
	_, err = Lock(t.Context(), shellHost{}, path, "the second")
	require.Equal(t, &LockedError{Holder: "the first"}, err)
	unlock()
	unlock, err = Lock(t.Context(), shellHost{}, path, "the second")
	require.NoError(t, err)
	unlock()
}

func TestCheckLockPassesOnlyForTheCurrentHolder(t *testing.T) {
	ctx, h, path := t.Context(), shellHost{}, filepath.Join(t.TempDir(), "lock")
	require.ErrorIs(t, CheckLock(ctx, h, path, "first"), ErrLockNotHeld)
	require.NoFileExists(t, path)

	unlock, err := Lock(ctx, h, path, "first")
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, CheckLock(ctx, h, path, "first"))
	}
	unlock()
	require.ErrorIs(t, CheckLock(ctx, h, path, "first"), ErrLockNotHeld)

	unlock, err = Lock(ctx, h, path, "second")
	require.NoError(t, err)
	require.Equal(t, &LockedError{Holder: "second"}, CheckLock(ctx, h, path, "first"))
	unlock()
	require.Equal(t, &LockedError{Holder: "second"}, CheckLock(ctx, h, path, "first"))
}

func TestACheckThatCannotRunIsAnError(t *testing.T) {
	for script, want := range map[string]bool{"true": true, "false": false, "false; true": false, "echo text; grep -q a /dev/null": false} {
		got, err := CheckCondition(t.Context(), Local(), script)
		require.NoError(t, err, script)
		require.Equal(t, want, got, script)
	}
	for _, script := range []string{"no-such-program", "/dev/null", "kill -KILL $$", "sh -c 'kill $$'", "grep -q a /no/such/file", "cmp -s / /dev/null"} {
		_, err := CheckCondition(t.Context(), Local(), script)
		require.ErrorContains(t, err, "could not check", script)
	}
	got, err := Succeeds(t.Context(), Local(), Cmd("no-such-program"))
	require.NoError(t, err)
	require.False(t, got)
}

func TestSudoFailureInACheckIsAnError(t *testing.T) {
	isolateHome(t)
	// newSSHD replaces DIR with s.dir.
	s := newSSHD(t, sshdOptions{sudoers: "@include DIR/rights", files: map[string]string{"rights": "ops ALL=(ALL) NOPASSWD: ALL\n"}})
	login := s.login()
	login.User = "ops"
	h := dial(t, newDialer(t), login)
	writeFile(t, s.dir+"/rights", "")
	_, err := CheckCondition(t.Context(), h, "true")
	require.ErrorContains(t, err, "could not check {true}: sudo: ")
}

func TestFactsAreParsed(t *testing.T) {
	// A disk has its directory, device, free and total blocks, block size and mount options. A route is a line of
	// /proc/net/route, and "listening" has a TCP port in hexadecimal.
	facts, err := parseFacts(`hostname Till-7
machine aarch64
time 1000
cgroup cgroup2fs cpuset cpu io memory pids
disk /opt/yurtadm 2049 10 20 4096 ,rw,noexec,errors=remount-ro,
firewall firewalld
selinux enforcing
no-tc-filter bpf
syncookies 2
swap-kib 0
capabilities 000001ffffffffff
route eth0	00000000	0100A8C0	0003	0	0	100	00000000	0	0	0
route wg0	0000090A	00000000	0001	0	0	0	0000FFFF	0	0	0
route eth0	0000A8C0	00000000	0001	0	0	100	00FFFFFF	0	0	0
address 10.9.0.4
address 127.0.0.1
address 192.168.0.7
address 192.168.0.7
listening 280A
listening 0016
listener 22 sshd (pid 7)
`, time.Unix(1432, 0))
	require.NoError(t, err)
	require.Equal(t, &Facts{
		Hostname: "till-7", Arch: "arm64", ClockAhead: -432 * time.Second, CanRaiseLimits: true, Firewall: Firewalld, SELinuxEnforces: true,
		NoTCFilter: true, AlwaysSYNCookies: true,
		Disks:     map[string]Disk{"/opt/yurtadm": {Device: 2049, Free: 40960, Size: 81920, NoExec: true}},
		Addresses: []netip.Addr{netip.MustParseAddr("10.9.0.4"), netip.MustParseAddr("192.168.0.7")},
		Routes: []Route{
			{"eth0", netip.MustParsePrefix("0.0.0.0/0")}, {"wg0", netip.MustParsePrefix("10.9.0.0/16")}, {"eth0", netip.MustParsePrefix("192.168.0.0/24")},
		},
		Listeners: map[int]string{10250: "", 22: "sshd (pid 7)"},
	}, facts)

	pick := func(reached string) string {
		address, _ := facts.ClusterAddress(netip.MustParseAddr(reached))
		return address.String()
	}
	require.Equal(t, "10.9.0.4", pick("10.9.0.4"))
	require.Equal(t, "192.168.0.7", pick("203.0.113.9"), "behind a forwarded port")
	facts.Routes = facts.Routes[1:]
	require.Equal(t, "invalid IP", pick("203.0.113.9"), "two networks and no default route")
}

func TestMissingCgroupControllersDependOnTheVersion(t *testing.T) {
	for row, want := range map[string][]string{
		"cgroup2fs cpuset cpu io pids": {"memory"},
		"cgroup2fs":                    {"cpu", "cpuset", "memory", "pids"},
		"tmpfs rw cpu cpuacct rw cpuset rw memory rw devices rw freezer rw pids rw name=systemd": nil,
		"tmpfs rw cpuacct rw cpuset rw devices rw pids":                                          {"cpu", "memory", "freezer"},
	} {
		facts, err := parseFacts("cgroup "+row, time.Time{})
		require.NoError(t, err)
		require.Equal(t, want, facts.MissingCgroups, row)
		require.Equal(t, strings.HasPrefix(row, "tmpfs"), facts.CgroupV1, row)
	}
}

func TestLocalFactsCanBeGathered(t *testing.T) {
	facts, err := GatherFacts(t.Context(), shellHost{}, "/no/such/directory")
	require.NoError(t, err)
	require.Positive(t, facts.Disks["/no/such/directory"].Size)
	name, err := os.Hostname()
	require.NoError(t, err)
	require.Equal(t, strings.ToLower(name), facts.Hostname)
	require.Positive(t, facts.Memory)
	require.NotContains(t, facts.MissingCgroups, "pids")
}
