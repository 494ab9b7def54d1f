package releases

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// Host provides the operations on the running host that a Switcher needs.
type Host interface {
	Status(ctx context.Context, unit string) (UnitStatus, error)
	// Restart returns once the unit has started.
	Restart(ctx context.Context, unit string) error
	// Journal returns the unit's last lines, or "".
	Journal(ctx context.Context, unit string) string
	// IsShuttingDown reports whether the host is shutting down, which makes healthy units stop.
	IsShuttingDown(ctx context.Context) bool
	// Probe succeeds if a URL on the host returns status 200.
	Probe(ctx context.Context, url string) error
	// Exec runs a program, and returns an error if it fails.
	Exec(ctx context.Context, program string, args ...string) error
}

// UnitStatus is the state of a systemd unit.
type UnitStatus struct {
	Enabled bool
	// State is systemd's ActiveState, such as "active" or "failed".
	State string
	// Restarts counts the times that the unit exited and was started again.
	Restarts int
}

const commandTimeout = 30 * time.Second

// Systemd is the Host that this process runs on.
type Systemd struct{}

// Status implements Host.
func (Systemd) Status(ctx context.Context, unit string) (status UnitStatus, err error) {
	out, err := run(ctx, commandTimeout, "systemctl", "show", "--property=UnitFileState,ActiveState,NRestarts", unit+".service")
	for line := range strings.Lines(out) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "UnitFileState":
			status.Enabled = strings.HasPrefix(value, "enabled")
		case "ActiveState":
			status.State = value
		case "NRestarts":
			status.Restarts, _ = strconv.Atoi(value)
		}
	}
	return status, err
}

// Restart implements Host.
func (Systemd) Restart(ctx context.Context, unit string) error {
	_, err := run(ctx, 3*time.Minute, "systemctl", "restart", unit+".service")
	return err
}

// Journal implements Host.
func (Systemd) Journal(ctx context.Context, unit string) string {
	out, _ := run(ctx, commandTimeout, "journalctl", "--boot", "--unit="+unit+".service", "--lines=12", "--output=cat", "--quiet", "--no-pager")
	return out
}

// IsShuttingDown implements Host.
func (Systemd) IsShuttingDown(ctx context.Context) bool {
	out, _ := run(ctx, commandTimeout, "systemctl", "is-system-running")
	return strings.TrimSpace(out) == "stopping"
}

// Probe implements Host.
func (Systemd) Probe(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 200))
		return fmt.Errorf("%s returned %s: %s", url, resp.Status, bytes.TrimSpace(body))
	}
	return nil
}

// Exec implements Host.
func (Systemd) Exec(ctx context.Context, program string, args ...string) error {
	_, err := run(ctx, commandTimeout, program, args...)
	return err
}

func run(ctx context.Context, timeout time.Duration, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %.300s", cmd, err, strings.TrimSpace(stderr.String()))
	}
	return string(out), err
}
