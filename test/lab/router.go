//go:build linux

package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

const (
	// uplink is the name of the interface that connects a site's router to the lab's network.
	uplink = "wan"
	// forwardedAddress is the IP address at which a site reaches hosts outside it. It is from a range that is
	// reserved for documentation, and exists only in the routers' DNAT rules.
	forwardedAddress = "203.0.113.1"

	apiServerPort, imageStorePort = 6443, 7447
)

// forwardedPort returns the port of forwardedAddress that leads to a host's API server. number is the last byte of
// the host's initial IP address.
func forwardedPort(number int) int { return 10000 + apiServerPort + number - firstHostOctet }

// ruleset is a format string. Its arguments are the DNAT rules, the rule for a disconnected uplink and the rule
// for packet loss. The flush preserves counters and tracked connections.
const ruleset = `
add table ip site
flush table ip site
table ip site {
	counter inbound {}
	counter outbound {}
	chain prerouting {
		type nat hook prerouting priority dstnat
		%s
	}
	chain postrouting {
		type nat hook postrouting priority srcnat
		oifname "wan" masquerade
	}
	chain input {
		type filter hook input priority filter
		iifname "wan" drop
	}
	chain forward {
		type filter hook forward priority filter
		iifname "br0" oifname "br0" accept
		%s
		iifname "wan" ct state != { established, related } drop
		oifname "wan" ct status & dnat == 0 reject with icmp type host-unreachable
		iifname "wan" counter name inbound
		oifname "wan" counter name outbound
		%s
	}
}
`

func (s *Site) router() namespace { return namespace(s.lab.path("sites", s.Name, "netns")) }

// bridgePort is the uplink's other end, on the lab's bridge.
func (s *Site) bridgePort() string { return fmt.Sprintf("site%d", s.index) }

func (s *Site) createRouter() error {
	// An attempt that failed may have left its namespace and its port.
	if err := errors.Join(s.router().remove(), os.MkdirAll(s.lab.path("sites", s.Name), 0o700)); err != nil {
		return err
	}
	if err := s.lab.lan(s).create(); err != nil {
		return err
	}
	router, err := os.Open(string(s.router()))
	if err != nil {
		return err
	}
	defer router.Close()
	number := firstRouterOctet + s.index
	err = s.lab.operatorNetns().do(func() error {
		if err := deleteLink(s.bridgePort()); err != nil {
			return err
		}
		veth := netlink.NewVeth(linkAttrs(s.bridgePort()))
		veth.Flags = net.FlagUp
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = uplink, hardwareAddress(number), netlink.NsFd(router.Fd())
		if err := netlink.LinkAdd(veth); err != nil {
			return err
		}
		return errors.Join(disableGSO(s.bridgePort()), netlink.LinkSetMaster(veth, &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName)}))
	})
	if err != nil {
		return fmt.Errorf("add the uplink: %w", err)
	}
	labNetwork := s.lab.lan(nil)
	return s.router().do(func() error { return bringUp(uplink, labNetwork.address(number)) })
}

// disableGSO turns off generic segmentation offload. With it, a link sends up to 64 KiB as one packet, which would
// distort the simulated packet loss and the traffic counters.
func disableGSO(name string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return netlink.LinkSetGSOMaxSegs(link, 1)
}

// removeRouters lists the directories, because a site may be missing from lab.json after a crash.
func (l *Lab) removeRouters() error {
	entries, err := os.ReadDir(l.path("sites"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, (&Site{Name: entry.Name(), lab: l}).router().remove())
	}
	return err
}

// applyRules replaces all of the router's rules in one transaction.
func (s *Site) applyRules(ctx context.Context, site siteState) error {
	var forwards strings.Builder
	labNetwork := s.lab.lan(nil)
	for _, number := range site.Forwards {
		for _, port := range []int{apiServerPort, imageStorePort} {
			fmt.Fprintf(&forwards, "iifname %q ip daddr %s tcp dport %d dnat to %s:%d\n",
				bridgeName, forwardedAddress, forwardedPort(number)+port-apiServerPort, labNetwork.address(number), port)
		}
	}
	var disconnectRule, lossRule string
	if site.Disconnected {
		disconnectRule = "drop"
	}
	if lost := int(math.Round(site.Loss * 1000)); lost > 0 { // Loss is a percentage.
		lossRule = fmt.Sprintf("numgen random mod 100000 <= %d drop", lost-1)
	}
	_, err := s.router().output(ctx, fmt.Sprintf(ruleset, &forwards, disconnectRule, lossRule), "nft", "-f", "-")
	return err
}

// setRateLimit limits what each end of the uplink sends.
func (s *Site) setRateLimit(ctx context.Context, rate int64) error {
	queue := []string{"pfifo"}
	if rate > 0 {
		// The bucket holds 20 ms of traffic, and at least two packets.
		burst := max(rate/8/50, 3200)
		queue = []string{"tbf", "rate", fmt.Sprintf("%dbit", rate), "burst", strconv.FormatInt(burst, 10), "latency", "200ms"}
	}
	for link, n := range map[string]namespace{uplink: s.router(), s.bridgePort(): s.lab.operatorNetns()} {
		if _, err := n.output(ctx, "", "tc", append([]string{"qdisc", "replace", "dev", link, "root"}, queue...)...); err != nil {
			return err
		}
	}
	return nil
}

// Traffic returns the bytes that the site has received and sent on its uplink, including IP headers. It counts
// packets dropped by simulated loss, but not those sent while the site was disconnected.
func (s *Site) Traffic() (in, out uint64, err error) {
	var list struct {
		Nftables []struct {
			Counter struct {
				Name  string `json:"name"`
				Bytes uint64 `json:"bytes"`
			} `json:"counter"`
		} `json:"nftables"`
	}
	data, err := s.router().output(context.Background(), "", "nft", "--json", "list", "counters")
	if err == nil {
		err = json.Unmarshal(data, &list)
	}
	for _, item := range list.Nftables {
		switch item.Counter.Name {
		case "inbound":
			in = item.Counter.Bytes
		case "outbound":
			out = item.Counter.Bytes
		}
	}
	return in, out, s.wrapError("count the traffic of", err)
}

func (n namespace) output(ctx context.Context, stdin, program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := n.command(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}
