//go:build linux

// Fleet measures an upgrade of thousands of small pools in waves, on kwok nodes.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	list := flag.String("pools", "200,2000", "the pool counts to measure, each on a separate cluster")
	limit := flag.Duration("limit", 30*time.Minute, "timeout, after which the results so far are printed")
	lease := flag.Duration("lease", 5*time.Minute, "duration of a node's Lease")
	flag.Parse()

	var sizes []int
	for field := range strings.SplitSeq(*list, ",") {
		size, err := strconv.Atoi(field)
		if err != nil || size < 1 {
			return fmt.Errorf("-pools: %q is not a positive number", field)
		}
		sizes = append(sizes, size)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()
	var results []result
	defer func() { report(os.Stdout, results) }()
	for _, size := range sizes {
		r, err := measure(ctx, size, *lease)
		if err != nil {
			return fmt.Errorf("%d pools: %w", size, err)
		}
		results = append(results, r)
	}
	return nil
}

func report(out io.Writer, results []result) {
	fmt.Fprintf(out, "\n%d nodes in each pool, waves of %s, %d cores\n\n", nodesPerPool, poolWaves, runtime.NumCPU())
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POOLS\tMEASURE\tRESULT\tTARGET\tMET")
	for i, r := range results {
		row := func(name string, value, limit float64, unit string) {
			target, verdict := "", ""
			if limit > 0 {
				target, verdict = fmt.Sprintf("under %.4g %s", limit, unit), map[bool]string{true: "yes", false: "NO"}[value < limit]
			}
			fmt.Fprintf(table, "%d\t%s\t%.1f %s\t%s\t%s\n", r.pools, name, value, unit, target, verdict)
		}
		row("upgrade --no-wait", r.start.Seconds(), 5, "s")
		row("status", r.status.Seconds(), 3, "s")
		row("rollout", r.rollout.Seconds(), 0, "s")
		row("controller's CPU time", r.cpu.Seconds(), 0, "s")
		if first := results[0]; i > 0 {
			row(fmt.Sprintf("that compared with %d pools", first.pools), r.cpu.Seconds()/first.cpu.Seconds(), 1.2*float64(r.pools)/float64(first.pools), "times")
		}
		row("controller's peak memory", float64(r.peakMemory)/(1<<20), 300, "MiB")
		row("growth of etcd's database", float64(r.etcd.FileSize)/1e6, 100, "MB")
		row("its size afterwards", float64(r.etcdFileSize)/1e6, 0, "MB")
		row("written to etcd", float64(r.etcd.Written)/1e6, 0, "MB")
		row("largest of daemon, PoolRollout and record", float64(r.largestObject)/(1<<10), 768, "KiB")
	}
	fmt.Fprintln(table, "\nPOOLS\tWRITTEN TO ETCD\tWRITES/NODE\tBYTES/NODE")
	for _, r := range results {
		r.printEtcdWrites(table)
	}
	_ = table.Flush()
}

// printEtcdWrites prints the resources with the most bytes first.
func (r *result) printEtcdWrites(out io.Writer) {
	nodes := r.pools * nodesPerPool
	for _, resource := range slices.SortedFunc(maps.Keys(r.etcdWrites), func(a, b string) int { return r.etcdWrites[b].Bytes - r.etcdWrites[a].Bytes }) {
		writes := r.etcdWrites[resource]
		fmt.Fprintf(out, "%d\t%s\t%.2f\t%d\n", r.pools, resource, float64(writes.Count)/float64(nodes), writes.Bytes/nodes)
	}
}
