//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/test/lab"
)

// powerCutSuite cuts the power of two guests at the same time: "twelve" runs Debian 12 and joins over SSH, and "thirteen"
// runs Debian 13 and joins by token. Each is in a pool of its own name.
type powerCutSuite struct {
	guestSuite
	// programs has the SHA-256 digests of all programs that a guest may have.
	programs map[[sha256.Size]byte]bool
	// yurtadmMu lets one yurtadm run at a time, because of the cluster lock.
	yurtadmMu sync.Mutex
}

func testPowerCuts(t *testing.T) {
	p := &powerCutSuite{guestSuite: newGuestSuite(t), programs: map[[sha256.Size]byte]bool{}}
	require.NoError(t, walkFiles(repoPath(t, "dist", "parts", "amd64"), func(_ string, content []byte) { p.programs[sha256.Sum256(content)] = true }))
	runInOrder(t,
		subtest{"init", func(t *testing.T) { p.createCluster(t, "") }},
		subtest{"four cuts during each join", p.onBothGuests(p.join)},
		subtest{"three cuts during CNI upgrades", p.onBothGuests(p.upgradeCNI)},
		subtest{"three cuts during switches of programs", func(t *testing.T) {
			images := []string{p.buildChangedPrograms(t, 1), p.buildChangedPrograms(t, 2), p.buildChangedPrograms(t, 3)}
			p.onBothGuests(func(t *testing.T, guest string, random *rand.Rand) { p.switchPrograms(t, guest, random, images) })(t)
		}},
		subtest{"the cluster is healthy", p.awaitHealthy},
	)
}

func (p *powerCutSuite) onBothGuests(run func(t *testing.T, guest string, random *rand.Rand)) func(*testing.T) {
	return func(t *testing.T) {
		var wg sync.WaitGroup
		for i, guest := range []string{"twelve", "thirteen"} {
			random := rand.New(rand.NewPCG(*seed, uint64(i+2*len(t.Name()))))
			wg.Go(func() { t.Run(guest, func(t *testing.T) { run(t, guest, random) }) })
		}
		wg.Wait()
	}
}

// pickMoments returns n of the moments, in their order. A moment is a shell condition that becomes true on the guest.
func pickMoments(random *rand.Rand, n int, moments ...string) []string {
	for len(moments) > n {
		i := random.IntN(len(moments))
		moments = slices.Delete(moments, i, i+1)
	}
	return moments
}

// cutPower cuts the power within two seconds after a moment, calls whileOff, checks the disk, and boots the guest.
func (p *powerCutSuite) cutPower(t *testing.T, guest string, random *rand.Rand, moment string, whileOff func()) {
	p.awaitOnGuest(t, guest, moment, 300*time.Millisecond)
	delay := time.Duration(random.IntN(2000)) * time.Millisecond
	time.Sleep(delay)
	host := p.lab.Host(guest)
	require.NoError(t, host.PowerOff())
	whileOff()
	t.Logf("cut the power %s after %s, and checked %d files", delay, moment, p.checkFiles(t, host))
	require.NoError(t, host.PowerOn(t.Context()))
}

// checkFiles checks that no file of yurtadm on a guest's disk is empty or partial, and returns their number. It skips
// temporary files, which nothing reads.
func (p *powerCutSuite) checkFiles(t *testing.T, host *lab.Host) (checked int) {
	disk := t.TempDir()
	defer os.RemoveAll(disk)
	require.NoError(t, host.CopyFromDisk(disk, "/etc/yurtadm", "/etc/kubernetes", "/etc/containerd", "/etc/cni", "/etc/systemd/system", "/etc/systemd/network",
		"/etc/sysctl.d", "/etc/modules-load.d", "/opt", "/usr/local", "/var/lib/yurtadm", "/var/lib/kubelet/pki", "/var/lib/yurthub/pki"))
	require.NoError(t, walkFiles(disk, func(path string, content []byte) {
		path = strings.TrimPrefix(path, disk)
		name := filepath.Base(path)
		if strings.HasPrefix(name, ".") || strings.HasSuffix(name, "lock") || strings.HasPrefix(path, "/opt/yurtadm/downloads/") ||
			strings.HasPrefix(path, "/var/lib/yurtadm/blob-cache/") { // Every reader verifies these.
			return
		}
		checked++
		switch extension := filepath.Ext(name); {
		case strings.HasPrefix(path, "/etc/yurtadm/before/") && len(content) == 0: // Lists of what the host had, which can be nothing.
		case len(content) == 0:
			t.Errorf("%s is empty", path)
		case bytes.HasPrefix(content, []byte("\x7fELF")):
			assert.True(t, p.programs[sha256.Sum256(content)], "%s is not a whole program", path)
		case extension == ".json" || extension == ".conflist":
			assert.True(t, json.Valid(content), "%s is not whole JSON", path)
		case extension == ".pem" || extension == ".crt":
			block, _ := pem.Decode(content)
			assert.True(t, block != nil && bytes.HasSuffix(content, []byte("-----\n")), "%s is not whole PEM", path)
		default:
			assert.False(t, bytes.HasSuffix(content, []byte{0, 0}), "%s ends in unwritten blocks", path)
		}
	}))
	return checked
}

func walkFiles(dir string, visit func(path string, content []byte)) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		visit(path, content)
		return err
	})
}

func (p *powerCutSuite) join(t *testing.T, guest string, random *rand.Rand) {
	var join func(context.Context) (string, error)
	if guest == "twelve" {
		p.addGuest(t, guest, lab.Guest{Debian: 12, CPUs: 1})
		join = func(ctx context.Context) (string, error) {
			out, err := p.command(ctx, repoPath(t, "bin", "yurtadm"), "join", "--pool", guest, "--hosts", p.addresses(guest)).CombinedOutput()
			return string(out), err
		}
	} else {
		// Creating the pool needs the cluster lock, so it comes before the other guest has booted.
		token := p.createToken(t, "--pool", guest, "--site", guest)
		command := p.addGuestBehindNAT(t, guest, lab.Guest{Debian: 13, CPUs: 1}).joinCommand(token)
		p.runOn(t, guest, "sync")
		join = func(ctx context.Context) (string, error) { return p.lab.Host(guest).Run(ctx, command) }
	}
	for _, file := range pickMoments(random, 4,
		"/etc/yurtadm/before", "/var/lib/kubelet/pki/kubelet-client-current.pem", "/opt/yurtadm/current", "/usr/local/bin/containerd", "/usr/local/bin/kubelet",
		"/etc/systemd/system/yurthub.service", "/etc/systemd/system/containerd.service", "/etc/systemd/system/kubelet.service",
		"/var/lib/yurtadm/network/state.json", "/etc/cni/net.d/10-yurtadm.conflist") {
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			if out, err := p.resumeAfterTimeout(t, func() (string, error) { return join(ctx) }); ctx.Err() == nil {
				assert.NoError(t, err, out)
			}
		})
		t.Cleanup(running.Wait)
		p.cutPower(t, guest, random, "[ -e "+file+" ]", func() { stop(); running.Wait() })
		stop()
	}
	out, err := p.resumeAfterTimeout(t, func() (string, error) { return join(t.Context()) })
	require.NoError(t, err, out)
	p.runSamplePod(t, guest)
}

func (p *powerCutSuite) startUpgrade(t *testing.T, pool string, flags ...string) {
	p.yurtadmMu.Lock()
	defer p.yurtadmMu.Unlock()
	p.yurtadm(t, append([]string{"upgrade", "--pool", pool, "--no-wait"}, flags...)...)
}

// awaitRecovery waits until the guest's pod responds, and a daemon's rollout in its pool has finished.
func (p *powerCutSuite) awaitRecovery(t *testing.T, guest, daemon string) {
	p.awaitSamplePod(t, guest)
	p.awaitNode(t, guest, corev1.ConditionTrue)
	require.Contains(t, p.yurtadm(t, "rollout", "status", "--pool", guest, "--daemon", daemon, "--wait"), "Pool "+guest+" is up to date.")
}

func (p *powerCutSuite) upgradeCNI(t *testing.T, guest string, random *rand.Rand) {
	// The cluster image demo-v2 has version 1.9 of the CNI plugins, and demo-v1 has 1.8.
	for i, version := range []string{"1.9", "1.8", "1.9"} {
		p.runOn(t, guest, "touch /run/upgrade; ls /var/lib/kubelet/pods >/run/pods")
		p.startUpgrade(t, guest, "--daemon", "cni", "--soak", "0", "--image", repoPath(t, "dist", fmt.Sprintf("demo-v%d.tar", 2-i%2)))
		moment := pickMoments(random, 1, "ls /var/lib/kubelet/pods | grep -qvFf /run/pods",
			"[ /opt/cni/bin -nt /run/upgrade ]", "[ /opt/cni/bin/bridge -nt /run/upgrade ]", "[ /opt/cni/bin/portmap -nt /run/upgrade ]")
		p.cutPower(t, guest, random, moment[0], func() {})
		p.awaitRecovery(t, guest, "cni")
		p.requireCNIPluginVersion(t, guest, version)
	}
}

// changedProgram returns a program with n more bytes, which change its digest and nothing else.
func changedProgram(t *testing.T, path string, n int) []byte {
	data, err := os.ReadFile(repoPath(t, "dist", "parts", "amd64", path))
	require.NoError(t, err)
	return append(data, bytes.Repeat([]byte{1}, n)...)
}

func (p *powerCutSuite) buildChangedPrograms(t *testing.T, n int) string {
	files := map[string][]byte{"kubelet": changedProgram(t, "kubernetes-1.36/kubelet", n), "yurt-node": changedProgram(t, "yurtadm/yurt-node", n)}
	for _, content := range files {
		p.programs[sha256.Sum256(content)] = true
	}
	return p.deriveImage(t, repoPath(t, "dist", "demo-v2.tar"), "COPY kubelet yurt-node /usr/local/bin/", files)
}

func (p *powerCutSuite) switchPrograms(t *testing.T, guest string, random *rand.Rand, images []string) {
	// In /opt/yurtadm, the link "wanted" points to a downloaded release, "current" to the one in use, and "good" to the
	// last one that passed its trial.
	const unchanged = `[ "$(readlink /opt/yurtadm/%s)" = "$(cat /run/release)" ]`
	moments := pickMoments(random, len(images), "[ /opt/yurtadm/releases -nt /run/release ]", "[ -L /opt/yurtadm/wanted ]",
		"! "+fmt.Sprintf(unchanged, "current"), "! "+fmt.Sprintf(unchanged, "good"))
	for i, image := range images {
		p.runOn(t, guest, "readlink /opt/yurtadm/current >/run/release")
		p.startUpgrade(t, guest, "--daemon", "programs", "--soak", "0", "--image", image)
		p.cutPower(t, guest, random, moments[i], func() {})
		p.awaitRecovery(t, guest, "programs")
		require.Equal(t, sha256sumOutput(changedProgram(t, "yurtadm/yurt-node", i+1)), p.runOn(t, guest, "sha256sum </proc/$(systemctl show -p MainPID --value yurt-node)/exe"))
		require.Equal(t, p.runOn(t, guest, "readlink /opt/yurtadm/good"), p.runOn(t, guest, "readlink /opt/yurtadm/current"))
	}
}
