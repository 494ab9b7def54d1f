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

// Blocked reports whether something keeps a host from a TCP port. Nothing need listen there: a
// refusal shows that the way is open. A host whose sshd forwards nothing cannot tell, and says no.
func Blocked(ctx context.Context, from Host, to netip.AddrPort) bool {
	const fourTries = 8 * time.Second // Linux sends a SYN after 0, 1, 3 and 7 seconds.
	probe, cancel := context.WithTimeout(ctx, fourTries)
	defer cancel()
	conn, err := from.Dial(probe, to.String())
	if err == nil {
		conn.Close()
		return false
	}
	if failed, is := errors.AsType[*ssh.OpenChannelError](err); is {
		// The message is the host's strerror.
		return failed.Reason == ssh.ConnectionFailed && slices.ContainsFunc([]string{"unreachable", "no route", "timed out", "not permitted", "denied"},
			func(cause string) bool { return strings.Contains(strings.ToLower(failed.Message), cause) })
	}
	return ctx.Err() == nil && probe.Err() != nil
}
