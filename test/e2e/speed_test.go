//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	rounds = flag.Int("rounds", 3, "how many times make bench builds a cluster with each method")
	quota  = flag.Float64("cpu-quota", 0, "the `cores` that each host may use while make bench builds a cluster, or 0 for no limit")
	traces = flag.String("traces", "", "a `directory` in which make bench saves the trace of each command")
)

// benchmark collects the results of make bench.
type benchmark struct{ table *tabwriter.Writer }

// TestSpeed implements make bench. It reports a missed target, and does not fail on it.
func TestSpeed(t *testing.T) {
	b := benchmark{tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)}
	fmt.Fprintln(b.table, "WORK\tMEASURED\tBASELINE\tRATIO\tTARGET")
	t.Run("init", b.init)
	t.Run("join", b.join)
	t.Run("bytes", b.bytes)
	require.NoError(t, b.table.Flush())
}

func (b benchmark) addRow(work, unit string, measured, baseline float64, baselineName string, target float64) {
	fmt.Fprintf(b.table, "%s\t%.4g %s\t%.4g %[3]s, %[5]s\t%.2f\t%.2f\n", work, measured, unit, baseline, baselineName, measured/baseline, target)
}

func measureSeconds(work func()) float64 {
	startTime := time.Now()
	work()
	return time.Since(startTime).Seconds()
}

// median is NaN for a subtest that was not run.
func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func withTraceFlag(name string, args ...string) []string {
	if *traces == "" {
		return args
	}
	return append(args, "--trace", *traces+"/"+name+".json")
}

func (b benchmark) init(t *testing.T) {
	controlPlanes, nodes, archives := []string{"cp1", "cp2", "cp3"}, []string{"edge1", "edge2", "edge3"}, packKubeadmArchives(t)
	const allReady = adminKubectl + "wait --for=condition=Ready nodes --all --timeout=5m; " + adminKubectl + "wait --for=condition=Ready pods --all -n kube-system --timeout=5m"
	create := func(t *testing.T, s clusterfileSetup, trace string, times *[]float64) string {
		file := s.writeClusterfile(t, clusterfileContent{image: repoPath(t, "dist", "edge-v1.36.tar"), controlPlanes: "cp1 cp2 cp3", nodes: []string{"edge1 pool: one", "edge2 pool: one", "edge3 pool: one"}})
		*times = append(*times, measureSeconds(func() {
			s.yurtadm(t, withTraceFlag(trace, "init", "-f", file)...)
			s.runOn(t, "cp1", allReady)
		}))
		return file
	}
	bootHosts := func(t *testing.T) *testSetup {
		s := newTestSetup(t, slices.Concat(controlPlanes, nodes)...)
		for _, host := range s.lab.Hosts() {
			if *quota > 0 {
				require.NoError(t, host.SetCPUQuota(*quota))
			}
		}
		return s
	}
	var kubeadmTimes, initTimes, delayedTimes, noopApplyTimes []float64
	for range *rounds {
		require.True(t, t.Run("kubeadm", func(t *testing.T) {
			s := bootHosts(t)
			kubeadmTimes = append(kubeadmTimes, measureSeconds(func() {
				s.installWithKubeadm(t, archives, controlPlanes, nodes)
				s.runOn(t, "cp1", allReady)
			}))
		}))
		require.True(t, t.Run("yurtadm", func(t *testing.T) {
			s := clusterfileSetup{bootHosts(t)}
			file := create(t, s, "init", &initTimes)
			noopApplyTimes = append(noopApplyTimes, measureSeconds(func() {
				require.Contains(t, s.yurtadm(t, withTraceFlag("apply", "apply", "-f", file)...), "nothing to do")
			}))
		}))
		require.True(t, t.Run("delay", func(t *testing.T) {
			s := clusterfileSetup{bootHosts(t)}
			undo, err := s.lab.Delay(100 * time.Millisecond)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, undo()) })
			create(t, s, "delay", &delayedTimes)
		}))
	}
	t.Logf("seconds in each round: kubeadm %.1f, init %.1f, with delay %.1f, apply %.1f", kubeadmTimes, initTimes, delayedTimes, noopApplyTimes)
	target := 0.6
	if *quota > 0 {
		target = 0.4
	}
	b.addRow("3 control planes and 3 nodes", "s", median(initTimes), median(kubeadmTimes), "kubeadm", target)
	b.addRow("the same from 100 ms away", "s", median(delayedTimes), median(initTimes), "no delay", 1.3)
	b.addRow("apply with nothing to do", "s", median(noopApplyTimes), median(initTimes), "init", 0.1)
}

func (b benchmark) join(t *testing.T) {
	hosts := []string{"cp1"}
	for i := range 22 {
		hosts = append(hosts, fmt.Sprint("edge", i+1))
	}
	s := newTestSetup(t, hosts...)
	// An equal share would be a twelfth of a core, on which a control plane loses its leases.
	require.NoError(t, s.lab.Host("cp1").SetCPUWeight(len(hosts)))
	s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "edge-v1.36.tar")))
	two := measureSeconds(func() { s.yurtadm(t, "join", "--pool", "one", "--hosts", s.addresses(hosts[1:3]...)) })
	var peak float64
	twenty := measureSeconds(func() {
		cmd := s.command(t.Context(), repoPath(t, "bin", "yurtadm"), withTraceFlag("join", "join", "--pool", "one", "--hosts", s.addresses(hosts[3:]...))...)
		cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
		peak = peakMemory(t, cmd)
		require.NoError(t, cmd.Wait())
	})
	b.addRow("joining 20 nodes", "s", twenty, two, "2 nodes", 10)
	b.addRow("yurtadm's peak memory for that", "MiB", peak, 200, "the limit", 1)
}

// peakMemory starts a command and returns its peak resident memory in MiB when it exits. The value
// in rusage would include this test's own memory from before the exec.
func peakMemory(t *testing.T, cmd *exec.Cmd) (peak float64) {
	require.NoError(t, cmd.Start())
	for ; ; time.Sleep(100 * time.Millisecond) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		require.NoError(t, err)
		_, line, running := strings.Cut(string(status), "VmHWM:")
		if !running {
			return peak / 1024
		}
		_, err = fmt.Sscan(line, &peak)
		require.NoError(t, err)
	}
}
