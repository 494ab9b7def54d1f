//go:build linux

package main

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/test/kwok"
)

// cost is what a span of time used up.
type cost struct {
	time time.Duration
	// writes are by anyone, and ownWrites by the daemon controller. Leases are left out.
	writes, ownWrites int
	// ownCPU is the daemon controller's, and clusterCPU that of all the cluster's programs.
	ownCPU, clusterCPU time.Duration
	// otherLoad is how many cores were busy with work that is no part of the benchmark.
	otherLoad float64
}

func measure(cluster *kwok.Cluster, do func() error) (*cost, error) {
	audit, err := cluster.Audit()
	if err != nil {
		return nil, err
	}
	before, err := readClocks(cluster)
	if err != nil {
		return nil, err
	}
	if err := do(); err != nil {
		return nil, err
	}
	after, err := readClocks(cluster)
	if err != nil {
		return nil, err
	}
	c := &cost{time: after.wall.Sub(before.wall), ownCPU: after.own - before.own, clusterCPU: after.cluster - before.cluster}
	c.otherLoad = max(0, float64(after.other-before.other)/float64(c.time))
	requests, err := audit.Next()
	for _, request := range requests {
		if request.IsWrite() {
			c.writes++
			if request.User == kwok.Controller {
				c.ownWrites++
			}
		}
	}
	return c, err
}

type clocks struct {
	wall                time.Time
	own, cluster, other time.Duration
}

func readClocks(cluster *kwok.Cluster) (clocks, error) {
	c := clocks{wall: time.Now()}
	for _, program := range []string{kwok.Etcd, kwok.APIServer, kwok.ControllerManager, kwok.Scheduler, kwok.Kwok, kwok.Controller} {
		usage, err := cluster.Usage(program)
		if err != nil {
			return c, err
		}
		c.cluster += usage.CPU
		if program == kwok.Controller {
			c.own = usage.CPU
		}
	}
	var self syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &self); err != nil {
		return c, err
	}
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return c, err
	}
	var user, nice, system, idle, iowait, irq, softirq, steal time.Duration
	if _, err := fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal); err != nil {
		return c, fmt.Errorf("/proc/stat: %w", err)
	}
	busy := (user + nice + system + irq + softirq + steal) * 10 * time.Millisecond
	c.other = busy - c.cluster - time.Duration(self.Utime.Nano()+self.Stime.Nano())
	return c, nil
}
