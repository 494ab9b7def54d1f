//go:build e2e

package e2e

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/test/lab"
)

// bytes measures what a site of two nodes receives for their joins, and for the upgrade from demo-v1 to demo-v2.
func (b benchmark) bytes(t *testing.T) {
	nodes, next := []string{"market1", "market2"}, repoPath(t, "dist", "demo-v2.tar")
	s := newTestSetup(t, "cp1")
	nat := s.addNATSite(t, lab.SiteOptions{Name: "market"}, []string{"cp1"}, nodes...)
	s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "demo-v1.tar")))
	join := nat.joinCommand(s.createToken(t, "--pool", "markets", "--site", "market"))
	s.connect(t)
	megabytesDuring := func(work func()) float64 {
		before, _, err := nat.Traffic()
		require.NoError(t, err)
		work()
		after, _, err := nat.Traffic()
		require.NoError(t, err)
		return float64(after-before) / 1e6
	}
	joins := map[string]float64{}
	for _, node := range nodes {
		joins[node] = megabytesDuring(func() {
			s.runOn(t, node, join)
			s.awaitPods(t, 1, withAppName("hello"), onNode(node))
			s.awaitPods(t, 1, withAppName("programs"), onNode(node))
		})
	}
	unpacked, err := strconv.ParseFloat(s.runOn(t, nodes[0],
		`find /opt/yurtadm/releases /var/lib/containerd/*.overlayfs/snapshots -type f -printf '%s\n' | awk '{ sum += $1 } END { printf "%.0f", sum }'`), 64)
	require.NoError(t, err)
	// A row has the measured value, a reference value and its name, and the target for the ratio of the two.
	b.addRow("bytes for a site's first join", "MB", joins[nodes[0]], unpacked/1e6, "unpacked", 0.35)
	b.addRow("bytes for its second join", "MB", joins[nodes[1]], secondJoinBudget/1e6, "the limit", 1)

	upgrade := func(image string) float64 {
		return megabytesDuring(func() { s.yurtadm(t, "upgrade", "--pool", "markets", "--image", image, "--soak", "0") })
	}
	fromAPI := func() (bytes int) {
		for _, node := range nodes {
			for _, socket := range s.sockets(t, node) {
				if strings.HasSuffix(socket.peer, "6443") {
					bytes += socket.received
				}
			}
		}
		return bytes
	}
	apiBefore := fromAPI()
	received := upgrade(next)
	api := fromAPI() - apiBefore
	var deltas, whole int
	for _, node := range nodes {
		require.Equal(t, "2", s.servedVersion(t, "hello", node))
		rebuilt := regexp.MustCompile(`rebuilt a layer from a delta.* bytes=(\d+) wholeBytes=(\d+)`).
			FindAllStringSubmatch(s.runOn(t, node, "journalctl -q -o cat -u yurt-node"), -1)
		require.Len(t, rebuilt, 5, "a layer for hello, and one for each CNI plugin")
		for _, layer := range rebuilt {
			size, _ := strconv.Atoi(layer[1])
			wholeSize, _ := strconv.Atoi(layer[2])
			deltas, whole = deltas+size, whole+wholeSize
		}
	}
	t.Logf("of %.0f kB for both nodes, the API server sent %d kB, and each node's deltas were %d kB", received*1000, api/1000, deltas/len(nodes)/1000)
	const targetMegabytes = 1.5
	wholeMegabytes := float64(whole) / 1e6
	b.addRow("bytes to a site of two for demo-v1 to demo-v2", "MB", received, wholeMegabytes, "whole layers", targetMegabytes/wholeMegabytes)

	// This is no figure for the table, because one appended byte is not a realistic change.
	const appendedBytes = 1
	kubelet := changedProgram(t, "kubernetes-1.36/kubelet", appendedBytes)
	received = upgrade(s.deriveImage(t, next, "COPY kubelet /usr/local/bin/", map[string][]byte{"kubelet": kubelet}))
	t.Logf("a changed kubelet cost %.0f kB", received*1000)
	require.Less(t, received, 10.0, "one whole kubelet is larger")
	for _, node := range nodes {
		require.Equal(t, sha256sumOutput(kubelet), s.runOn(t, node, "sha256sum </proc/$(systemctl show -p MainPID --value kubelet)/exe"))
	}
}
