package hostscript

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/releases"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// unit has the same name for every script, so a host never runs two at once. yurtadm reset stops it by this name.
const unit = "yurt-run"

// Host runs one command at a time, independently of the process that started it.
type Host interface {
	Start(ctx context.Context, timeout time.Duration, command []string) error
	IsRunning(ctx context.Context) (bool, error)
	Reboot(ctx context.Context) error
	// RebootControlPlane fails unless etcd keeps its quorum without this host's member.
	RebootControlPlane(ctx context.Context) error
}

// Systemd is the Host that this process runs on.
type Systemd struct{ systemd releases.Systemd }

// Start implements Host.
func (s Systemd) Start(ctx context.Context, timeout time.Duration, command []string) error {
	args := []string{
		"--unit=" + unit, "--description=yurtadm pool run", "--quiet", "--collect", "--setenv=HOME=/root",
		fmt.Sprintf("--property=RuntimeMaxSec=%d", int(timeout.Seconds())), "--",
	}
	for _, word := range command {
		args = append(args, strings.ReplaceAll(word, "$", "$$")) // systemd expands variables.
	}
	return s.systemd.Exec(ctx, "systemd-run", args...)
}

// IsRunning implements Host.
func (s Systemd) IsRunning(ctx context.Context) (bool, error) {
	status, err := s.systemd.Status(ctx, unit)
	return status.State != "inactive" && status.State != "failed", err
}

// Reboot implements Host.
func (s Systemd) Reboot(ctx context.Context) error {
	if s.systemd.IsShuttingDown(ctx) {
		return nil
	}
	return s.systemd.Exec(ctx, "systemctl", "--no-block", "reboot")
}

// RebootControlPlane implements Host. It leaves the work to yurt-maintenance, which has an etcd client.
func (s Systemd) RebootControlPlane(ctx context.Context) error {
	if s.systemd.IsShuttingDown(ctx) {
		return nil
	}
	cmd := exec.CommandContext(ctx, nodeconfig.ProgramDir+"yurt-maintenance", "reboot")
	cmd.Stderr = os.Stderr
	return cmd.Run()
}
