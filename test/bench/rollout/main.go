//go:build linux

// Rollout compares the rollout time of a UnitedDaemonSet and a standard DaemonSet with the same budget, on kwok
// nodes.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"time"
)

// settings holds the values of the flags, which run describes.
type settings struct {
	pools               int
	lease, podStartTime time.Duration
	prePullUpTo         int
}

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var s settings
	list := flag.String("nodes", "500,5000", "the node counts to measure, each on a separate cluster")
	limit := flag.Duration("limit", 45*time.Minute, "timeout, after which the results so far are printed")
	flag.IntVar(&s.pools, "pools", 50, "how many pools, each of which is a subset")
	flag.DurationVar(&s.lease, "lease", 2*time.Minute, "duration of a node's Lease")
	flag.DurationVar(&s.podStartTime, "pod-start", 0, "how long a pod takes to become ready")
	flag.IntVar(&s.prePullUpTo, "pre-pull-up-to", 500, "the largest size at which a rollout with prePull is timed too")
	flag.Parse()

	var sizes []int
	for field := range strings.SplitSeq(*list, ",") {
		size, err := strconv.Atoi(field)
		if err != nil || s.pools < 1 || size < 1 || size%(10*s.pools) != 0 {
			return fmt.Errorf("-nodes: %q is not a multiple of ten times -pools (%d), so 10%% of each pool would not add up to 10%% of the cluster", field, s.pools)
		}
		sizes = append(sizes, size)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()
	var results []*result
	defer func() { report(os.Stdout, s, results) }()
	for _, size := range sizes {
		results = append(results, &result{nodes: size})
		if err := results[len(results)-1].measure(ctx, s); err != nil {
			return fmt.Errorf("%d nodes: %w", size, err)
		}
	}
	return nil
}
