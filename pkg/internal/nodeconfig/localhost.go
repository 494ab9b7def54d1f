package nodeconfig

import (
	"net/netip"
	"slices"
	"strings"
)

// HostsLineSuffix marks the lines that yurtadm has added to /etc/hosts. reset removes them.
const HostsLineSuffix = " # yurtadm"

// MissingLocalhostLine returns the line to append to a hosts file in which localhost has no IPv4 loopback
// address, or "". The API server connects to itself by that name if IPv6 is disabled, and containerd uses it for
// `kubectl port-forward`.
func MissingLocalhostLine(hosts string) string {
	for line := range strings.Lines(hosts) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(strings.ToLower(line)); len(fields) > 1 && slices.Contains(fields[1:], "localhost") {
			if address, err := netip.ParseAddr(fields[0]); err == nil && address.Is4() && address.IsLoopback() {
				return ""
			}
		}
	}
	return "127.0.0.1 localhost" + HostsLineSuffix + "\n"
}
