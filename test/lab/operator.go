//go:build linux

package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Command is exec.CommandContext in the operator's network namespace. The program sees this machine's files and
// the lab's network. Proxy variables are removed from its Env, because the proxy is unreachable from there.
func (l *Lab) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return l.operatorNetns().command(ctx, program, args...)
}

// DialContext connects from the operator's network namespace. The address must have an IP address, not a name.
func (l *Lab) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return l.operatorNetns().dial(ctx, network, address)
}

func (n namespace) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--net=" + string(n), "--", program}, args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToLower(variable), "=")
		return slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy"}, name)
	})
	return cmd
}

func (n namespace) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// To resolve a name, the dialer would start goroutines, which run in the real machine's network namespace.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dial %s: the lab has no DNS, so use an IP address and a port", address)
	}
	err = n.do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
