//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/test/lab"
)

var idleFor = flag.Duration("idle", 5*time.Minute, "how long make bench-edge watches the node")

// TestIdleEdgeNode implements make bench-edge.
func TestIdleEdgeNode(t *testing.T) {
	s := newTestSetup(t, "cp1", "cp2", "cp3")
	nat := s.addNATSite(t, lab.SiteOptions{Name: "market"}, []string{"cp1", "cp2", "cp3"}, "market1")
	s.yurtadm(t, s.initArgs(t, "--image", repoPath(t, "dist", "edge-v1.36.tar"))...)
	t.Log(s.runOn(t, "market1", nat.joinCommand(s.createToken(t, "--pool", "markets", "--site", "market"))))
	time.Sleep(time.Minute)

	linkBytes := func() int {
		in, out, err := nat.Traffic()
		require.NoError(t, err)
		return int(in + out)
	}
	link, sockets := -linkBytes(), s.sockets(t, "market1")
	time.Sleep(*idleFor)
	link += linkBytes()

	// All outbound traffic passes through yurt-node, so measure each program on its connection to yurt-node.
	bytesByProgram := map[string]int{}
	for key, socket := range s.sockets(t, "market1") {
		switch bytes := socket.bytes - sockets[key].bytes; {
		case !strings.HasPrefix(socket.peer, "127.0.0."):
			bytesByProgram["yurt-node serve"] += bytes
		case socket.program != "yurt-node" && (strings.HasSuffix(socket.peer, ":7445") || socket.peer == "127.0.0.1:7449"):
			bytesByProgram[socket.program] += bytes
			bytesByProgram["yurt-node serve"] -= bytes
		}
	}

	hourly := func(bytes int) string { return fmt.Sprintf("%.0f kB", float64(bytes)/idleFor.Hours()/1000) }
	table, yurtNodeMemory, totalMemory, otherBytes := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0), 0.0, 0.0, link
	fmt.Fprintln(table, "PROGRAM\tMEMORY\tON THE LINK, AN HOUR")
	memory := s.memory(t, "market1")
	for _, program := range []string{"kubelet", "containerd", "containerd-shim", "pause", "yurthub", "konnectivity-ag", "kube-proxy", "coredns",
		"yurt-node serve", "yurt-node network", "yurt-node install", "yurt-node relay"} {
		require.Contains(t, memory, program)
		fmt.Fprintf(table, "%s\t%.1f MiB\t%s\n", program, memory[program], hourly(bytesByProgram[program]))
		if totalMemory, otherBytes = totalMemory+memory[program], otherBytes-bytesByProgram[program]; strings.HasPrefix(program, "yurt-node") {
			yurtNodeMemory += memory[program]
		}
	}
	fmt.Fprintf(table, "packet headers, short connections\t\t%s\nall\t%.1f MiB\t%s\nyurt-node together\t%.1f MiB\t\n", hourly(otherBytes), totalMemory, hourly(link), yurtNodeMemory)
	require.NoError(t, table.Flush())
	require.Less(t, yurtNodeMemory, 60.0)
}

type socket struct {
	program, peer string
	// bytes counts both directions.
	bytes, received int
}

// sockets returns a host's TCP connections, other than SSH and those to pods, keyed by local and peer address.
func (s *testSetup) sockets(t *testing.T, host string) map[string]socket {
	all := map[string]socket{}
	line, counter := regexp.MustCompile(`(\S+:\d+) +(\S+:\d+) +users:\(\("([^"]+)"`), regexp.MustCompile(`bytes_(acked|received):(\d+)`)
	for text := range strings.Lines(s.runOn(t, host, "ss -HOtinp state established")) {
		match := line.FindStringSubmatch(text)
		if match == nil || match[3] == "sshd" || strings.HasPrefix(match[2], "10.") {
			continue
		}
		found := socket{program: match[3], peer: match[2]}
		for _, count := range counter.FindAllStringSubmatch(text, -1) {
			n, _ := strconv.Atoi(count[2])
			if found.bytes += n; count[1] == "received" {
				found.received = n
			}
		}
		all[match[1]+" "+match[2]] = found
	}
	return all
}

// memory returns the resident MiB of each program on a host. Shared pages count once for each process.
func (s *testSetup) memory(t *testing.T, host string) map[string]float64 {
	const script = `for p in /proc/[0-9]*; do
		name=$(cat $p/comm); [ "$name" != yurt-node ] || name="$name $(tr '\0' '\n' <$p/cmdline | sed -n 2p)"
		echo "$(sed -n 's/^Rss: *\([0-9]*\).*/\1/p' $p/smaps_rollup) $name"
	done 2>/dev/null; true`
	all := map[string]float64{}
	for line := range strings.Lines(s.runOn(t, host, script)) {
		size, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		kib, _ := strconv.ParseFloat(size, 64)
		all[name] += kib / 1024
	}
	return all
}
