//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// SetAddress gives a running host another address of its network, as DHCP might. The address persists across
// reboots. The host's /etc/hosts and the lab's known_hosts are updated, but its programs are not notified.
func (h *Host) SetAddress(ctx context.Context, address string) error {
	if err := h.lab.withLock(func() error { return h.setAddress(address) }); err != nil {
		return h.wrapError("change the address of", err)
	}
	script := fmt.Sprintf("sed -i 's/^[0-9.]* %s$/%s %[1]s/' /etc/hosts", h.Name, address)
	if h.guest != nil {
		script += fmt.Sprintf("\ncat >/%s <<END\n%sEND\nsync; networkctl reload", networkdConfigFile, h.networkdConfig())
	}
	_, err := h.Run(ctx, script)
	return err
}

func (h *Host) setAddress(address string) error {
	const lastHostOctet = firstHostOctet + maxHosts - 1
	number, _ := strconv.Atoi(strings.TrimPrefix(address, h.lan.prefix))
	if number < firstHostOctet || number > lastHostOctet || address != h.lan.address(number) {
		return fmt.Errorf("%q is not an address from %s to %s", address, h.lan.address(firstHostOctet), h.lan.address(lastHostOctet))
	}
	pid, err := h.pid()
	if err != nil {
		return err
	}
	state, err := h.lab.state()
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(h.lab.allHosts(state), func(other *Host) bool { return other.lan != h.lan || other.Name == h.Name })
	if other := hostAt(others, address); other != nil {
		return fmt.Errorf("%s has the address %s: change its address first", other.Name, address)
	}
	if h.guest == nil {
		if err := networkNamespaceOf(pid).do(func() error { return h.lan.replaceAddresses(address) }); err != nil {
			return err
		}
	}
	if state.Addresses == nil {
		state.Addresses = map[string]string{}
	}
	h.Address, state.Addresses[h.Name] = address, address
	errs := []error{writeState(h.lab.path("lab.json"), state), writeKnownHosts(h.lan.knownHosts, append(others, h))}

	// Otherwise ARP caches would point to the address's previous owner for up to a minute.
	errs = append(errs, h.lan.router.deleteNeighbor(bridgeName, address))
	for _, other := range others {
		if pid, err := other.pid(); err == nil && other.guest == nil {
			errs = append(errs, networkNamespaceOf(pid).deleteNeighbor("eth0", address))
		}
	}
	return errors.Join(errs...)
}

func hostAt(hosts []*Host, address string) *Host {
	if i := slices.IndexFunc(hosts, func(h *Host) bool { return h.Address == address }); i >= 0 {
		return hosts[i]
	}
	return nil
}

// replaceAddresses makes address the only IPv4 address of eth0 in the current thread's namespace.
func (n lan) replaceAddresses(address string) error {
	link, err := netlink.LinkByName("eth0")
	if err != nil {
		return err
	}
	old, err := netlink.AddrList(link, netlink.FAMILY_V4)
	if err != nil {
		return err
	}
	// Remove secondary addresses first, because the kernel may remove them with the primary one.
	for _, addr := range slices.Backward(old) {
		if err := netlink.AddrDel(link, &addr); err != nil {
			return fmt.Errorf("remove %s: %w", addr.IP, err)
		}
	}
	if err := bringUp("eth0", address); err != nil {
		return err
	}
	return netlink.RouteReplace(&netlink.Route{Gw: net.ParseIP(n.address(gatewayOctet))})
}

func (n namespace) deleteNeighbor(linkName, address string) error {
	return n.do(func() error {
		link, err := netlink.LinkByName(linkName)
		if err != nil {
			return err
		}
		err = netlink.NeighDel(&netlink.Neigh{LinkIndex: link.Attrs().Index, IP: net.ParseIP(address)})
		if errors.Is(err, unix.ENOENT) {
			return nil
		}
		return err
	})
}
