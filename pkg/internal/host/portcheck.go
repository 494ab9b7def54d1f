package host

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// IsPortBlocked reports whether a TCP port is blocked for a host, for example by a firewall. No listener is needed:
// "connection refused" shows that the port is reachable. It returns false if the host's sshd does not allow
// forwarding.
func IsPortBlocked(ctx context.Context, from Host, to netip.AddrPort) bool {
	timedOut, err := probePort(ctx, from, to)
	if failed, is := errors.AsType[*ssh.OpenChannelError](err); is {
		// The message is the host's strerror.
		return failed.Reason == ssh.ConnectionFailed && slices.ContainsFunc([]string{"unreachable", "no route", "timed out", "not permitted", "denied"},
			func(cause string) bool { return strings.Contains(strings.ToLower(failed.Message), cause) })
	}
	if !timedOut {
		return false
	}
	// The timeout may come from the SSH connection itself.
	timedOut, _ = probePort(ctx, from, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), to.Port()))
	return !timedOut && ctx.Err() == nil
}

func probePort(ctx context.Context, from Host, to netip.AddrPort) (timedOut bool, err error) {
	const timeout = 8 * time.Second // Linux sends a SYN after 0, 1, 3 and 7 seconds.
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := from.Dial(ctx, to.String())
	if err != nil {
		return ctx.Err() != nil, err
	}
	conn.Close()
	return false, nil
}
