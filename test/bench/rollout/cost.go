//go:build linux

package main

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/test/kwok"
)

// cost is the resource usage during a period.
type cost struct {
	time time.Duration
	// writes counts the API writes of all clients, and controllerWrites those of the daemon controller. Leases
	// are excluded.
	writes, controllerWrites int
	// cpu is the CPU time of each program.
	cpu map[string]time.Duration
	// otherLoad is how many cores were busy with work that is not part of the benchmark.
	otherLoad float64
}

// cpuSeconds adds up the CPU time of some programs.
func (c *cost) cpuSeconds(programs ...string) (sum float64) {
	for _, program := range programs {
		sum += c.cpu[program].Seconds()
	}
	return sum
}

func measure(cluster *kwok.Cluster, do func() error) (*cost, error) {
	audit, err := cluster.Audit()
	if err != nil {
		return nil, err
	}
	before, err := sampleCPU(cluster)
	if err != nil {
		return nil, err
	}
	if err := do(); err != nil {
		return nil, err
	}
	after, err := sampleCPU(cluster)
	if err != nil {
		return nil, err
	}
	c := &cost{time: after.wall.Sub(before.wall), cpu: after.cpu}
	for program, spent := range before.cpu {
		c.cpu[program] -= spent
	}
	c.otherLoad = max(0, float64(after.other-before.other)/float64(c.time))
	requests, err := audit.Next()
	for _, request := range requests {
		if request.IsWrite() {
			c.writes++
			if request.User == kwok.Controller {
				c.controllerWrites++
			}
		}
	}
	return c, err
}

type cpuSample struct {
	wall  time.Time
	cpu   map[string]time.Duration
	other time.Duration
}

func sampleCPU(cluster *kwok.Cluster) (cpuSample, error) {
	c := cpuSample{wall: time.Now(), cpu: map[string]time.Duration{}}
	for _, program := range []string{kwok.Etcd, kwok.APIServer, kwok.ControllerManager, kwok.Scheduler, kwok.Kwok, kwok.Controller} {
		usage, err := cluster.Usage(program)
		if err != nil {
			return c, err
		}
		c.cpu[program] = usage.CPU
		c.other -= usage.CPU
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
	c.other += busy - time.Duration(self.Utime.Nano()+self.Stime.Nano())
	return c, nil
}
