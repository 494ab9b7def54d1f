// Package systemd restarts and reloads the host's services for yurt-node.
package systemd

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// The units that yurt-node restarts or configures.
const (
	YurtNode          = "yurt-node.service"
	Containerd        = "containerd.service"
	Kubelet           = "kubelet.service"
	Yurthub           = "yurthub.service"
	KonnectivityAgent = "konnectivity-agent.service"
)

// TryRestart reloads systemd, and restarts those of the units that are running. It does not wait for them,
// because at boot they start after yurt-node. It ignores a unit that the host does not have.
func TryRestart(ctx context.Context, units []string) error {
	// systemctl fails for the name of a missing unit, but not for a pattern that matches nothing.
	restart := []string{"try-restart", "--no-block"}
	for _, unit := range units {
		restart = append(restart, "["+unit[:1]+"]"+unit[1:])
	}
	if err := Reload(ctx); err != nil {
		return err
	}
	return run(ctx, "systemctl", restart...)
}

// Reload makes systemd read the units and their drop-ins again.
func Reload(ctx context.Context) error { return run(ctx, "systemctl", "daemon-reload") }

// MainPID returns the id of a unit's process, or 0 if it is not running.
func MainPID(ctx context.Context, unit string) (int, error) {
	out, err := exec.CommandContext(ctx, "systemctl", "show", "--property=MainPID", "--value", unit).Output()
	if err != nil {
		return 0, fmt.Errorf("systemctl show %s: %w", unit, err)
	}
	return strconv.Atoi(strings.TrimSpace(string(out)))
}

// RunScript runs a shell script that makes a service use its new settings.
func RunScript(ctx context.Context, script string) error { return run(ctx, "sh", "-c", script) }

func run(ctx context.Context, program string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, strings.TrimSpace(string(out)))
	}
	return nil
}
