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
	silent, err := knock(ctx, from, to)
	if failed, is := errors.AsType[*ssh.OpenChannelError](err); is {
		// The message is the host's strerror.
		return failed.Reason == ssh.ConnectionFailed && slices.ContainsFunc([]string{"unreachable", "no route", "timed out", "not permitted", "denied"},
			func(cause string) bool { return strings.Contains(strings.ToLower(failed.Message), cause) })
	}
	if !silent {
		return false
	}
	// It may be our own link to the host that is silent.
	silent, _ = knock(ctx, from, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), to.Port()))
	return !silent && ctx.Err() == nil
}

func knock(ctx context.Context, from Host, to netip.AddrPort) (silent bool, err error) {
	const fourTries = 8 * time.Second // Linux sends a SYN after 0, 1, 3 and 7 seconds.
	ctx, cancel := context.WithTimeout(ctx, fourTries)
	defer cancel()
	conn, err := from.Dial(ctx, to.String())
	if err != nil {
		return ctx.Err() != nil, err
	}
	conn.Close()
	return false, nil
}
