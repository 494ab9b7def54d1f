//go:build linux

package main

import (
	"fmt"
	"io"
	"runtime"
	"text/tabwriter"
	"time"

	"github.com/yurtadm/yurtadm/test/kwok"
)

const mebibyte = 1 << 20

// report prints the results. OTHER LOAD is how many cores were busy with work that is not part of the benchmark.
func report(out io.Writer, s settings, results []*result) {
	fmt.Fprintf(out, "\n%d pools, maxUnavailable %s, pods ready after %s, Leases of %s, %d cores\n\n", s.pools, budget, s.podStartTime, s.lease, runtime.NumCPU())
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODES\tROLLOUT\tTIME\tPEAK UNAVAILABLE\tWRITES/NODE\tBY CONTROLLER\tCPU: CONTROLLER\tAPI+ETCD\tMANAGER\tSCHEDULER\tKWOK\tOTHER LOAD")
	for _, r := range results {
		r.standard.print(table, r.nodes, "DaemonSet")
		r.united.print(table, r.nodes, "UnitedDaemonSet")
		r.soak.print(table, r.nodes, "UnitedDaemonSet, default soak")
		r.prePull.print(table, r.nodes, "UnitedDaemonSet, prePull")
		r.standardOffline.print(table, r.nodes, "DaemonSet, 20% offline")
		r.unitedOffline.print(table, r.nodes, "UnitedDaemonSet, 20% offline")
	}
	fmt.Fprintln(table, "\nNODES\tTARGET\tMEASURED\tMET")
	for _, r := range results {
		r.printTargets(table, results[0], s.podStartTime)
	}
	_ = table.Flush()
}

func (r *row) isFinished() bool { return r != nil && r.updated == r.online }

func (r *row) print(out io.Writer, nodes int, name string) {
	if r == nil {
		return
	}
	took := fmt.Sprintf("%.1f s", r.time.Seconds())
	if !r.isFinished() {
		took = fmt.Sprintf("stuck at %d of %d", r.updated, r.online)
	}
	fmt.Fprintf(out, "%d\t%s\t%s\t%d\t%.1f\t%.1f\t%.1f s\t%.1f s\t%.1f s\t%.1f s\t%.1f s\t%.1f cores\n", nodes, name, took, r.peakUnavailable,
		float64(r.writes)/float64(r.online), float64(r.controllerWrites)/float64(r.online),
		r.cpuSeconds(kwok.Controller), r.cpuSeconds(kwok.APIServer, kwok.Etcd), r.cpuSeconds(kwok.ControllerManager), r.cpuSeconds(kwok.Scheduler), r.cpuSeconds(kwok.Kwok), r.otherLoad)
}

// maxTimeRatio returns the target for a rollout without soak and prePull, as a multiple of a DaemonSet's time.
func maxTimeRatio(podStartTime time.Duration) float64 {
	if podStartTime >= 5*time.Second {
		return 1.15
	}
	return 1.6
}

// printTargets prints whether each performance goal was met. CPU time is compared with first, the result of the
// first node count.
func (r *result) printTargets(out io.Writer, first *result, podStartTime time.Duration) {
	target := func(name string, met bool, format string, args ...any) {
		verdict := "yes"
		if !met {
			verdict = "NO"
		}
		fmt.Fprintf(out, "%d\t%s\t%s\t%s\n", r.nodes, name, fmt.Sprintf(format, args...), verdict)
	}
	if r.standard.isFinished() && r.united.isFinished() {
		allowed, ratio := maxTimeRatio(podStartTime), r.united.time.Seconds()/r.standard.time.Seconds()
		measured := fmt.Sprintf("%.2f times", ratio)
		if r.soak.isFinished() {
			measured += fmt.Sprintf(" (%.2f with the default soak)", r.soak.time.Seconds()/r.standard.time.Seconds())
		}
		target(fmt.Sprintf("at most %g times a DaemonSet's time", allowed), ratio <= allowed, "%s", measured)
	}
	if r.unitedOffline != nil {
		target("finishes with 20% offline", r.unitedOffline.isFinished(), "%d of %d", r.unitedOffline.updated, r.unitedOffline.online)
	}
	if r != first && r.united.isFinished() && first.united.isFinished() {
		allowed, ratio := 1.2*float64(r.nodes)/float64(first.nodes), r.united.cpuSeconds(kwok.Controller)/first.united.cpuSeconds(kwok.Controller)
		target(fmt.Sprintf("at most %.3g times the CPU of %d nodes", allowed, first.nodes), ratio <= allowed, "%.1f times", ratio)
	}
	if r.peakMemory > 0 && r.united.isFinished() {
		target("under 200 MiB", r.peakMemory < 200*mebibyte, "%d MiB", r.peakMemory/mebibyte)
	}
	if r.idle != nil {
		target("no writes when idle", r.idle.controllerWrites == 0, "%d writes and %.2f s of CPU in %s", r.idle.controllerWrites, r.idle.cpuSeconds(kwok.Controller), idlePeriod)
	}
}
