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
	g := newBenchCluster(t, "cp1", "cp2", "cp3")
	t.Run("traffic", g.measureIdleNode)
	t.Run("memory", g.measureGuestMemory)
	t.Run("small", g.runSmallGuest)
}

func newBenchCluster(t *testing.T, controlPlanes ...string) guestSuite {
	g := newGuestSuite(t, controlPlanes[1:]...)
	for _, name := range controlPlanes { // An emulated guest would otherwise leave etcd too little CPU time.
		require.NoError(t, g.lab.Host(name).SetCPUWeight(4))
	}
	g.yurtadm(t, "init", "-f", g.writeClusterfile(t, clusterfileContent{
		image: repoPath(t, "dist", "edge-v1.36.tar"), controlPlanes: strings.Join(controlPlanes, " "), extraYAML: "  disable: [metrics-server]\n",
	}))
	g.connect(t)
	return g
}

// measureGuestMemory prints how much less memory a guest has available once it is an idle node.
func (g guestSuite) measureGuestMemory(t *testing.T) {
	g.addGuestBehindNAT(t, "box", lab.Guest{Debian: 13})
	before := g.availableMiB(t, "box")
	g.joinByToken(t, "box")
	time.Sleep(time.Minute)
	after := g.availableMiB(t, "box")
	fmt.Printf("MemAvailable of an idle guest fell by %d MiB, from %d to %d MiB\n", before-after, before, after)
	t.Log(g.runOn(t, "box", "cat /proc/meminfo"))
	require.NoError(t, g.lab.Host("box").PowerOff())
}

// runSmallGuest joins a guest with 512 MiB, and upgrades its kubelet while a pod holds 100 MiB.
func (g guestSuite) runSmallGuest(t *testing.T) {
	const name, script = "small", `busybox dd if=/dev/zero of=/memory/data bs=1M count=100 && busybox touch /full && sleep infinity`
	g.addGuestBehindNAT(t, name, lab.Guest{Debian: 13, MemoryMiB: 512})
	before := g.availableMiB(t, name)
	g.joinByToken(t, name)
	fmt.Printf("MemAvailable of a guest with 512 MiB: %d MiB at first, %d MiB after the join\n", before, g.availableMiB(t, name))

	g.yurtadm(t, "image", "add", writeShellImage(t, "example.com/ballast:1", script))
	g.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: ballast, labels: {app.kubernetes.io/name: ballast}}, spec: {
		nodeSelector: {kubernetes.io/hostname: %s}, volumes: [{name: memory, emptyDir: {medium: Memory}}],
		containers: [{name: ballast, image: "example.com/ballast:1", resources: {requests: {memory: 100Mi}},
		volumeMounts: [{name: memory, mountPath: /memory}], startupProbe: {exec: {command: [cat, /full]}, periodSeconds: 3, timeoutSeconds: 10, failureThreshold: 100}}]}}`, name))
	pods := podAndContainerIDs(g.awaitPods(t, 1, withAppName("ballast")))
	fmt.Printf("MemAvailable of that guest with a workload of 100 MiB: %d MiB\n", g.availableMiB(t, name))

	const extraBytes = 1
	kubelet := changedProgram(t, "kubernetes-1.36/kubelet", extraBytes)
	next := g.deriveImage(t, repoPath(t, "dist", "edge-v1.36.tar"), "COPY kubelet /usr/local/bin/", map[string][]byte{"kubelet": kubelet})
	g.yurtadm(t, "upgrade", "--pool", name, "--image", next, "--soak", "0")
	require.Equal(t, pods, podAndContainerIDs(g.awaitPods(t, 1, withAppName("ballast"))))
	require.Equal(t, "oom_kill 0", g.runOn(t, name, "grep oom_kill /proc/vmstat"))
	fmt.Printf("MemAvailable of that guest after an upgrade: %d MiB\n", g.availableMiB(t, name))
}

func (s *testSetup) availableMiB(t *testing.T, host string) int {
	kib, err := strconv.Atoi(strings.Fields(s.runOn(t, host, "grep MemAvailable /proc/meminfo"))[1])
	require.NoError(t, err)
	return kib >> 10
}

// measureIdleNode prints the traffic and the resident memory of each program on a namespace host.
func (s *testSetup) measureIdleNode(t *testing.T) {
	nat := s.addNATSite(t, lab.SiteOptions{Name: "market"}, []string{"cp1", "cp2", "cp3"}, "market1")
	t.Log(s.runOn(t, "market1", nat.joinCommand(s.createToken(t, "--pool", "markets", "--site", "market"))))
	time.Sleep(2 * time.Minute) // The kubelet still updates the status of a pod in the second minute.

	linkBytes := func() int {
		in, out, err := nat.Traffic()
		require.NoError(t, err)
		return int(in + out)
	}
	link, sockets := -linkBytes(), s.sockets(t, "market1")
	time.Sleep(*idleFor)
	link += linkBytes()

	// All outbound traffic passes through yurt-node, so measure each program on its connection to yurt-node.
	const loadBalancerPort, tunnelProxy = ":7445", "127.0.0.1:7449"
	bytesByProgram := map[string]int{}
	for key, socket := range s.sockets(t, "market1") {
		switch bytes := socket.bytes - sockets[key].bytes; {
		case !strings.HasPrefix(socket.peer, "127.0.0."):
			bytesByProgram["yurt-node serve"] += bytes
		case socket.program != "yurt-node" &&
			(strings.HasSuffix(socket.peer, loadBalancerPort) || socket.peer == tunnelProxy):
			bytesByProgram[socket.program] += bytes
			bytesByProgram["yurt-node serve"] -= bytes
		}
	}

	hourly := func(bytes int) string { return fmt.Sprintf("%.0f kB", float64(bytes)/idleFor.Hours()/1000) }
	table, yurtNodeMemory, totalMemory, otherBytes := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0), 0.0, 0.0, link
	fmt.Fprintln(table, "PROGRAM\tMEMORY\tON THE LINK, AN HOUR")
	memory := s.memory(t, "market1")
	// The subcommand install updates the CNI plugins, and relay forwards a pod's ports to the API view and DNS.
	for _, program := range []string{"kubelet", "containerd", "containerd-shim", "pause", "yurthub", "konnectivity-ag", "kube-proxy", "coredns",
		"yurt-node serve", "yurt-node network", "yurt-node install", "yurt-node relay"} {
		require.Contains(t, memory, program)
		fmt.Fprintf(table, "%s\t%.1f MiB\t%s\n", program, memory[program], hourly(bytesByProgram[program]))
		if totalMemory, otherBytes = totalMemory+memory[program], otherBytes-bytesByProgram[program]; strings.HasPrefix(program, "yurt-node") {
			yurtNodeMemory += memory[program]
		}
	}
	fmt.Fprintf(table, "packet headers, short connections\t\t%s\nall\t%.1f MiB\t%s\nyurt-node together\t%.1f MiB\t\n", hourly(otherBytes), totalMemory, hourly(link), yurtNodeMemory)
	fmt.Fprintln(table, "targets\t60 MiB for yurt-node\t700 kB for all")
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
