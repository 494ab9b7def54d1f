//go:build linux

package lab

import (
	"context"
	"errors"
	"time"
)

// CompleteReboot waits until a namespace host has shut itself down, and then boots it. Its systemd may not restart the
// kernel, so "reboot" in the host only turns it off. A guest reboots by itself, and must not use this.
func (h *Host) CompleteReboot(ctx context.Context) error {
	if h.guest != nil {
		return h.wrapError("complete the reboot of", errors.New("a guest reboots by itself"))
	}
	for {
		if _, err := h.pid(); errors.Is(err, errPoweredOff) {
			return h.PowerOn(ctx)
		} else if err != nil {
			return h.wrapError("complete the reboot of", err)
		}
		select {
		case <-ctx.Done():
			return h.wrapError("wait for the shutdown of", ctx.Err())
		case <-time.After(200 * time.Millisecond):
		}
	}
}
