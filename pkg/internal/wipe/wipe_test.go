//go:build e2e

package wipe

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// sandboxMarker exists only in the scratch root.
const sandboxMarker = "/test/sandbox.sh"

// setUpHost creates a volume with a disk mounted inside it, and files and network objects that are not yurtadm's.
const setUpHost = `mkdir -p /data/disk; echo precious >/data/file
mount -t tmpfs disk /data/disk; echo precious >/data/disk/file
echo '127.0.0.1 localhost' >/etc/hosts
printf '# theirs\nhostname\n' >/etc/dhcpcd.conf
echo 0 >/proc/sys/net/ipv4/ip_forward
echo theirs >/usr/local/bin/kubectl
mkdir /sys/fs/cgroup/system.slice
ip link add theirs type bridge
nft add table inet theirs
`

// TestReset needs root, iproute2 and nftables. It covers iptables too, where that is installed.
func TestReset(t *testing.T) {
	var node string
	if !inSandbox() {
		node = filepath.Join(t.TempDir(), "yurt-node")
		out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", node, "../../../cmd/yurt-node").CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	for name, test := range map[string]func(*testing.T){
		"restores a host at any stage of its installation":              testEveryStage,
		"restores the host's own files in yurtadm's paths":              testExistingFiles,
		"restores the files that plain files replaced":                  testPlainFiles,
		"leaves the host's own runtime":                                 testOwnRuntime,
		"never deletes across a mount":                                  testBusyVolume,
		"continues after an interruption":                               testInterruptedReset,
		"leaves a host that is not managed":                             testUnmanagedHost,
		"keeps the user's own files in /etc/yurtadm":                    testUserFilesInConfigDir,
		"cleans a host that has no saved list":                          testNoSavedList,
		"rejects saved host state of another format":                    testNewerStateFormat,
		"removes only etcd's data from recorded directories":            testRecordedDirs,
		"finds etcd's data by its manifest, also after an interruption": testUnrecordedDir,
		"leaves the data of the host's own etcd":                        testUnmanagedEtcd,
		"removes the copy of the record from a directory that stays":    testRecordCopy,
	} {
		t.Run(name, func(t *testing.T) {
			if !inSandbox() {
				t.Parallel()
				runInSandbox(t, node)
				return
			}
			sh(t, setUpHost)
			test(t)
		})
	}
}

func inSandbox() bool {
	_, err := os.Stat(sandboxMarker)
	return err == nil && os.Getenv("YURTADM_SANDBOX") != ""
}

func runInSandbox(t *testing.T, node string) {
	t.Helper()
	own := sh(t, `printf %s "$(findmnt -nt cgroup2 -o TARGET | head -n 1)$(sed -n 's/^0:://p' /proc/self/cgroup)"`)
	cgroup, err := os.MkdirTemp(own, "wipe-test-") //nolint:usetesting // It makes a cgroup.
	require.NoError(t, err)
	defer sh(t, `find "$1" -depth -type d -exec rmdir {} +`, cgroup)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "--net", "--pid", "--kill-child",
		"sh", "testdata/sandbox.sh", t.TempDir(), node, cgroup, self, "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "YURTADM_SANDBOX=1"}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
}

func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	out, err := host.Output(t.Context(), host.Local(), host.Script(script, args...))
	require.NoError(t, err)
	return string(out)
}

// state describes the files, mounts, cgroups, units and network settings that a reset must restore.
func state(t *testing.T) string {
	t.Helper()
	return sh(t, ". /test/state.sh")
}

const noOwnRuntime = ""

// install simulates an installation. criSocket is that of the host's own runtime, or empty to install containerd too.
func install(t *testing.T, criSocket string) {
	t.Helper()
	require.NoError(t, SaveHostState(t.Context(), host.Local()))
	sh(t, ". /test/install.sh", criSocket)
	require.NoError(t, SaveHostState(t.Context(), host.Local()))
}

func reset(t *testing.T, h host.Host) error {
	t.Helper()
	for _, step := range Steps() {
		done, err := step.Done(t.Context(), h)
		if err == nil && !done {
			err = step.Do(t.Context(), h)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func requireResetTo(t *testing.T, want string) {
	t.Helper()
	require.NoError(t, reset(t, host.Local()))
	require.Equal(t, want, state(t))
	require.Equal(t, "precious\nprecious\n", sh(t, "cat /data/file /data/disk/file"))
}

func testPlainFiles(t *testing.T) {
	sh(t, `echo theirs >'/etc/their *.conf'; chmod 640 '/etc/their *.conf'; ln -s nowhere /etc/their.link`)
	want := state(t)
	install(t, noOwnRuntime)
	paths := []string{"/etc/their *.conf", "/etc/their.link", "/etc/site/new.conf"}
	for range 2 {
		require.NoError(t, RecordPlainFiles(t.Context(), host.Local(), paths))
		sh(t, `mkdir -p /etc/site; for file; do rm -f "$file"; echo ours >"$file"; done`, paths...)
	}
	requireResetTo(t, want)
	require.Equal(t, "theirs\n640\nnowhere\n", sh(t, `cat "$1"; stat -c %a "$1"; readlink "$2"; [ ! -e /etc/site ]`, paths...))
}

func testEveryStage(t *testing.T) {
	want := state(t)
	paragraphs := strings.Split(sh(t, "cat /test/install.sh"), "\n\n")
	for stage := range paragraphs {
		require.NoError(t, SaveHostState(t.Context(), host.Local()))
		sh(t, strings.Join(paragraphs[:stage+1], "\n"))
		installed := state(t)
		require.NotEqual(t, want, installed)
		for _, step := range Steps() {
			_, err := step.ListRemaining(t.Context(), host.Local())
			require.NoError(t, err)
		}
		require.Equal(t, installed, state(t), "a check changed the host")
		requireResetTo(t, want)
	}
}

func testExistingFiles(t *testing.T) {
	sh(t, `mkdir -p /etc/kubernetes/pki /etc/containerd /opt/cni/bin /var/lib/etcd /big/kubelet /etc/cni/net.d
for file in /etc/kubernetes/pki/oidc.crt /etc/containerd/config.toml /opt/cni/bin/bridge /opt/cni/bin/macvlan /usr/local/bin/runc; do echo theirs >$file; done
mount -t tmpfs etcd /var/lib/etcd; mkdir /var/lib/etcd/lost+found
ln -s /big/kubelet /var/lib/kubelet
nft add table ip cni_hostport
! command -v iptables || iptables -A INPUT -p tcp --dport 23 -j DROP`)
	want := state(t)
	install(t, noOwnRuntime)
	requireResetTo(t, want)
	require.Equal(t, "lost+found\n", sh(t, "ls -A /var/lib/etcd"))
}

// The fake systemctl treats a unit as active while it has a file in /test/active.
func testOwnRuntime(t *testing.T) {
	sh(t, `mkdir -p /etc/containerd /var/lib/containerd /run/containerd/task /test/active /sys/fs/cgroup/system.slice/containerd.service
for file in /etc/containerd/config.toml /var/lib/containerd/data /etc/systemd/system/containerd.service /test/active/containerd.service; do echo theirs >$file; done
mount -t tmpfs task /run/containerd/task`)
	const later = `echo later >/var/lib/containerd/later; echo edited >/etc/containerd/new; mv /etc/containerd/new /etc/containerd/config.toml`
	sh(t, later)
	want := state(t)
	sh(t, "rm /var/lib/containerd/later; echo theirs >/etc/containerd/config.toml")
	install(t, "unix:///run/containerd/containerd.sock")
	sh(t, later)
	requireResetTo(t, want)
}

func testBusyVolume(t *testing.T) {
	want := state(t)
	install(t, noOwnRuntime)
	user, err := os.Open("/var/lib/kubelet/pods/1/a volume/file")
	require.NoError(t, err)
	require.ErrorContains(t, reset(t, host.Local()), "still present: /var/lib/kubelet/pods/1/a volume")
	require.ErrorContains(t, Step{function: removeDataFunction}.Do(t.Context(), host.Local()), "/var/lib/kubelet/pods/1/a volume is still mounted")
	require.NoError(t, user.Close())
	requireResetTo(t, want)
}

// installInterrupter makes rm and mv kill the calling script after each change.
const installInterrupter = `cat >/usr/local/sbin/rm <<'END'
#!/bin/sh
changes=$("/bin/${0##*/}" -v "$@") || exit
[ -z "$changes" ] || [ ! -e /test/armed ] || kill -KILL $PPID
END
chmod +x /usr/local/sbin/rm; ln -s rm /usr/local/sbin/mv`

func testInterruptedReset(t *testing.T) {
	sh(t, "mkdir -p /opt/cni/bin; echo theirs >/opt/cni/bin/bridge\n"+installInterrupter)
	want := state(t)
	install(t, noOwnRuntime)
	requireInterruptedResetTo(t, want)
}

func requireInterruptedResetTo(t *testing.T, want string) {
	t.Helper()
	sh(t, "touch /test/armed")
	interruptions := 0
	for err := reset(t, host.Local()); err != nil; err = reset(t, host.Local()) {
		interruptions++
		require.Less(t, interruptions, 100, err)
	}
	require.Greater(t, interruptions, 30)
	require.Equal(t, want, state(t))
}

func testUnmanagedHost(t *testing.T) {
	sh(t, `mkdir -p /var/lib/kubelet /var/lib/containerd /opt/cni/bin /sys/fs/cgroup/kubepods.slice
for file in /var/lib/kubelet/config.yaml /opt/cni/bin/bridge /etc/systemd/system/kubelet.service; do echo theirs >$file; done
nft add table ip kube-proxy`)
	want := state(t)
	for _, step := range Steps() {
		require.NoError(t, step.Do(t.Context(), host.Local()))
	}
	require.Equal(t, want, state(t))
	sh(t, "mkdir /etc/yurtadm; echo theirs >/etc/yurtadm/Clusterfile")
	requireResetTo(t, state(t))
}

func testUserFilesInConfigDir(t *testing.T) {
	sh(t, "mkdir -p /etc/yurtadm/keys; echo theirs | tee /etc/yurtadm/keys/a '/etc/yurtadm/.my token' >/etc/yurtadm/Clusterfile\n"+installInterrupter)
	want := state(t)
	installed, err := host.CheckCondition(t.Context(), host.Local(), nodeconfig.IsInstalledShellTest)
	require.NoError(t, err)
	require.False(t, installed)
	install(t, noOwnRuntime)
	installed, err = host.CheckCondition(t.Context(), host.Local(), nodeconfig.IsInstalledShellTest)
	require.NoError(t, err)
	require.True(t, installed)
	requireInterruptedResetTo(t, want)
}

// testNoSavedList resets a host that has no saved host state (the file /etc/yurtadm/before/list). /etc/yurtadm existed
// before the installation, so the host was mistaken for a managed one and its state was not saved.
func testNoSavedList(t *testing.T) {
	sh(t, "mkdir /etc/yurtadm; . /test/install.sh", noOwnRuntime)
	require.NoError(t, reset(t, host.Local()))
	require.Empty(t, sh(t, `for path in /etc/yurtadm /etc/kubernetes /var/lib/etcd /var/lib/kubelet /etc/systemd/system/kubelet.service; do
[ ! -e $path ] || echo $path; done`))
	require.Equal(t, "precious\nprecious\n", sh(t, "cat /data/file /data/disk/file"))
}

func testNewerStateFormat(t *testing.T) {
	install(t, noOwnRuntime)
	sh(t, "sed -i '1s/1/2/' /etc/yurtadm/before/list")
	want := state(t)
	require.ErrorContains(t, reset(t, host.Local()), `does not start with "format 1"`)
	require.Equal(t, want, state(t))
}

const createEtcdData = `for dir; do mkdir -p "$dir/member/snap"; echo ours >"$dir/member/snap/db"; done`

const createRestoreLeftovers = `for dir; do mkdir -p "$dir/member.20260102T030405/snap" "$dir/restored/member"; echo ours | tee "$dir/snapshot.db" >"$dir/.snapshot.db.0123abcd.part"; done`

func testRecordedDirs(t *testing.T) {
	ctx, h := t.Context(), host.Local()
	sh(t, `mkdir -p /data/shared/lost+found /data/shared/member.list /data/shared/restored/photos /data/mounted /data/target /data/other/member /srv/empty
mount -t tmpfs etcd /data/mounted; ln -s target /data/link`)
	dirs := []string{"/data/new", "/data/shared", "/data/mounted", "/data/link/", "/srv/empty", "/var/lib/etcd", "/data/*", "/data/it's $(a) \\b\nother"}
	want := state(t)
	require.ErrorContains(t, RecordEtcdDataDirs(ctx, h, dirs...), "has not been saved")
	require.Equal(t, want, state(t))

	install(t, noOwnRuntime)
	require.ErrorContains(t, RecordEtcdDataDirs(ctx, h, "data"), "not an absolute path")
	for _, dir := range dirs {
		recorded, err := AreEtcdDataDirsRecorded(ctx, h, dirs...)
		require.NoError(t, err)
		require.False(t, recorded)
		require.NoError(t, RecordEtcdDataDirs(ctx, h, dir))
	}
	recorded, err := AreEtcdDataDirsRecorded(ctx, h, dirs...)
	require.NoError(t, err)
	require.True(t, recorded)
	require.NoError(t, RecordEtcdDataDirs(ctx, h, "/data/never/created"))
	sh(t, createEtcdData, dirs...)
	sh(t, createRestoreLeftovers, "/data/new", "/data/mounted", "/data/link", "/var/lib/etcd", "/data/*")
	requireResetTo(t, want)
	require.Empty(t, sh(t, "ls -A /data/mounted"))
}

const writeManifest = `mkdir -p /etc/kubernetes/manifests; printf %s "$1" >/etc/kubernetes/manifests/etcd.yaml`

func testUnrecordedDir(t *testing.T) {
	sh(t, installInterrupter)
	want := state(t)
	install(t, noOwnRuntime)
	sh(t, writeManifest, etcdManifest)
	sh(t, createEtcdData, "/data/my etcd")
	requireInterruptedResetTo(t, want)
}

func testUnmanagedEtcd(t *testing.T) {
	sh(t, writeManifest, etcdManifest)
	sh(t, createEtcdData, "/data/my etcd")
	want := state(t)
	install(t, noOwnRuntime)
	requireResetTo(t, want)
}

func testRecordCopy(t *testing.T) {
	sh(t, `mkdir -p "${1%/*}"`, nodeconfig.RecordCopyFile)
	want := state(t)
	sh(t, `echo earlier >"$1"`, nodeconfig.RecordCopyFile)
	install(t, noOwnRuntime)
	requireResetTo(t, want)
}
