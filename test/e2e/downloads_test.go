//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/test/lab"
)

const (
	secondJoinBudget = 5e6
	// apiBudget is for what the API server sends two boxes during one command. It is less than that traffic and a second
	// copy of any new layer or program.
	apiBudget = 2.2e6
)

// downloadsSuite has the site oslo behind NAT, and the site depot, which SSH reaches. Each has two boxes.
type downloadsSuite struct {
	*testSetup
	oslo natSite
}

func testDownloads(t *testing.T) {
	s := &downloadsSuite{testSetup: newTestSetup(t, "cp1", "depot1", "depot2")}
	s.oslo = s.addNATSite(t, lab.SiteOptions{Name: "oslo"}, []string{"cp1"}, "oslo1", "oslo2")
	runInOrder(t,
		subtest{"a second box joins by token from the first", s.joinByToken},
		subtest{"an upgrade crosses the uplink once, as the dry run says", s.upgradeBothAtOnce},
		subtest{"programs are staged within the rate limit", s.stagePrograms},
		subtest{"a second box joins over SSH from the first", s.joinOverSSH},
		subtest{"images that a releaser has staged are not downloaded again", s.stageImages},
	)
}

// uplinkBytes returns what oslo receives while work runs, with IP headers.
func (s *downloadsSuite) uplinkBytes(t *testing.T, what string, work func()) float64 {
	before, _, err := s.oslo.Traffic()
	require.NoError(t, err)
	work()
	after, _, err := s.oslo.Traffic()
	require.NoError(t, err)
	t.Logf("%s: %.2f MB over the uplink", what, float64(after-before)/1e6)
	return float64(after - before)
}

func (s *downloadsSuite) joinByToken(t *testing.T) {
	s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "demo-v1.tar")))
	s.connect(t)
	command := s.oslo.joinCommand(s.createToken(t, "--pool", "oslo", "--site", "oslo"))
	join := func(host string) float64 {
		return s.uplinkBytes(t, "join of "+host, func() {
			s.runOn(t, host, command)
			s.awaitPods(t, 1, withAppName("hello"), onNode(host))
			s.awaitPods(t, 1, withAppName("programs"), onNode(host))
		})
	}
	join("oslo1")
	s.runOn(t, "oslo1", "rm /var/lib/yurtadm/blob-cache/v1/*") // As if it had joined long ago.
	require.Less(t, join("oslo2"), secondJoinBudget)
}

func upgradeAtOnce(pool, image string, flags ...string) []string {
	return append([]string{"upgrade", "--pool", pool, "--image", image, "--soak", "0", "--waves", "100%", "--max-unavailable", "100%"}, flags...)
}

func (s *downloadsSuite) upgradeBothAtOnce(t *testing.T) {
	v2 := repoPath(t, "dist", "demo-v2.tar")
	match := regexp.MustCompile(`Site oslo will download at most ([\d.]+) MiB`).FindStringSubmatch(s.yurtadm(t, upgradeAtOnce("oslo", v2, "--dry-run")...))
	require.NotNil(t, match)
	mebibytes, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	t.Logf("the dry run says at most %.2f MB", mebibytes*(1<<20)/1e6)
	received := s.uplinkBytes(t, "demo-v1 to demo-v2", func() { s.yurtadm(t, upgradeAtOnce("oslo", v2)...) })
	require.Less(t, received, 1.05*mebibytes*(1<<20)+apiBudget)
}

// stage runs upgrade --stage-only, which must leave the pods and the programs of a node as they are.
func (s *downloadsSuite) stage(t *testing.T, user *testSetup, pool, image string, flags ...string) {
	node := pool + "1"
	running := func() []string {
		return append(podAndContainerIDs(s.pods(t, onNode(node), client.HasLabels{"app.kubernetes.io/name"})), s.runOn(t, node, "readlink /opt/yurtadm/current"))
	}
	before := running()
	require.Contains(t, user.yurtadm(t, upgradeAtOnce(pool, image, append(flags, "--stage-only")...)...), "Downloaded on 2 of 2 nodes.")
	require.ElementsMatch(t, before, running())
}

func (s *downloadsSuite) stagePrograms(t *testing.T) {
	const size, bytesPerSecond = 3e6, 2e6 / 8
	program := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(program)
	v3 := s.deriveImage(t, repoPath(t, "dist", "demo-v2.tar"), "COPY till /usr/local/bin/till", map[string][]byte{"till": slices.Concat([]byte("#!/bin/sh\n"), program)})
	s.requireFailure(t, []string{"pool", "set", "oslo", "--download-rate-limit", "10 MB/s"}, "write 80M")
	s.yurtadm(t, "pool", "set", "oslo", "--download-rate-limit", "2M")
	require.Contains(t, s.yurtadmOutput(t, "config", "export"), "downloadRateLimit: 2M")
	for _, host := range []string{"oslo1", "oslo2"} {
		s.awaitScript(t, host, `grep -q '"2M"' /var/lib/yurtadm/downloads.json`)
	}
	require.InDelta(t, size, s.uplinkBytes(t, "staging a program of 3 MB", func() { s.stage(t, s.testSetup, "oslo", v3) }), apiBudget)
	// The init container does nothing but download.
	for _, pod := range s.pods(t, client.HasLabels{"apps.yurtadm.io/staging"}) {
		run := pod.Status.InitContainerStatuses[0].State.Terminated
		t.Logf("%s downloaded for %s", pod.Spec.NodeName, run.FinishedAt.Sub(run.StartedAt.Time))
		require.Greater(t, run.FinishedAt.Sub(run.StartedAt.Time), size/bytesPerSecond*time.Second/2)
	}
	require.Less(t, s.uplinkBytes(t, "the upgrade after staging", func() { s.yurtadm(t, upgradeAtOnce("oslo", v3)...) }), apiBudget)
	s.runOn(t, "oslo2", "test -s /usr/local/bin/till")
	var left appsv1.DaemonSetList
	require.NoError(t, s.api.List(t.Context(), &left, client.HasLabels{"apps.yurtadm.io/staging"}))
	require.Empty(t, left.Items)
}

// interfaceBytes returns a column of /proc/net/dev for a host's LAN: 2 is received, and 10 is sent.
func (s *downloadsSuite) interfaceBytes(t *testing.T, host string, column int) float64 {
	bytes, err := strconv.ParseFloat(s.runOn(t, host, fmt.Sprintf(`tr : ' ' </proc/net/dev | awk '$1 == "eth0" { printf "%%s", $%d }'`, column)), 64)
	require.NoError(t, err)
	return bytes
}

func (s *downloadsSuite) joinOverSSH(t *testing.T) {
	s.yurtadm(t, "pool", "create", "depot", "--site", "depot")
	join := func(host string) {
		s.yurtadm(t, "join", "--pool", "depot", "--hosts", s.addresses(host))
		s.awaitPods(t, 1, withAppName("hello"), onNode(host))
		s.awaitPods(t, 1, withAppName("programs"), onNode(host))
	}
	join("depot1")
	notFromPeer := func() float64 { return s.interfaceBytes(t, "depot2", 2) - s.interfaceBytes(t, "depot1", 10) }
	before := notFromPeer()
	join("depot2")
	received := notFromPeer() - before
	t.Logf("join of depot2: it received %.2f MB more than depot1 sent", received/1e6)
	require.Less(t, received, secondJoinBudget)
}

func (s *downloadsSuite) stageImages(t *testing.T) {
	v2 := repoPath(t, "dist", "demo-v2.tar")
	downloads := func() string {
		const script = `journalctl -q -o cat -u yurt-node | grep -E 'msg=(fetched|"copied from a peer")'`
		return s.runOn(t, "depot1", script) + s.runOn(t, "depot2", script)
	}
	beforeStaging := downloads()
	kubeconfig := s.writeFile(t, "alice.conf", s.yurtadmOutput(t, "user", "add", "alice", "--role", "releaser"))
	releaser := &testSetup{lab: s.lab, home: t.TempDir(), kubeconfig: kubeconfig}
	require.Contains(t, releaser.yurtadm(t, upgradeAtOnce("depot", v2, "--dry-run", "--kubeconfig", kubeconfig)...), "Site depot will download at most")
	s.stage(t, releaser, "depot", v2, "--kubeconfig", kubeconfig)
	staged := downloads()
	require.Greater(t, len(staged), len(beforeStaging))
	s.yurtadm(t, upgradeAtOnce("depot", v2)...)
	require.Equal(t, staged, downloads())
}
