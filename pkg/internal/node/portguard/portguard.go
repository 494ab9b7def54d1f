// Package portguard reserves the unauthenticated loopback ports for root, as client and as server. It uses tc
// filters, which stay in the kernel when yurt-node stops, need no cgroup v2, and survive a reload of the
// firewall or systemd-networkd. On a kernel without tc filters it falls back to nftables rules.
package portguard

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	filterName = "yurtadm"
	// priority runs the filter early, but avoids 1, which other programs use.
	priority = 7
	loopback = "lo"
)

// Ports returns the TCP ports of 127.0.0.1 that are reserved.
func Ports() []uint16 {
	return []uint16{
		nodeconfig.APIViewPort, nodeconfig.MirrorPort, nodeconfig.TunnelPort,
		nodeconfig.YurthubPort, nodeconfig.YurthubHealthPort, nodeconfig.YurthubSecurePort, nodeconfig.YurthubMultiplexerPort,
	}
}

// ensureFilters replaces a filter atomically. The pod bridge may not exist yet. s is which ends of a connection must
// belong to root: the client, or both.
func ensureFilters(s rootOnlyScope, replace bool) error {
	if err := ensureFilter(loopback, rootOnlyProgram(Ports(), s), replace); err != nil {
		if attached, _ := IsAttached(); attached && s == scopeClients {
			_ = Detach() // The old filter also checks servers, and would drop every reply that is a SYN cookie.
		}
		return err
	}
	return ensureFilter(nodeconfig.PodBridge, dropLoopbackSourceProgram(), replace)
}

func ensureFilter(name string, program asm.Instructions, replace bool) error {
	link, err := netlink.LinkByName(name)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil
	}
	var attached bool
	if err == nil {
		attached, err = hasFilter(link)
	}
	if err == nil && (!attached || replace) {
		err = attach(link, program)
	}
	if err != nil {
		return fmt.Errorf("attach a tc filter to %s: %w", name, err)
	}
	return nil
}

func attach(link netlink.Link, instructions asm.Instructions) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: filterName, Type: ebpf.SchedCLS, Instructions: instructions, License: "Apache-2.0"})
	if err != nil {
		return err
	}
	defer program.Close()
	err = netlink.QdiscAdd(clsact(link))
	added := err == nil
	if errors.Is(err, unix.EEXIST) {
		// The qdisc "ingress" uses the same handle. It would accept the filter, and run it where packets have no socket.
		if is, err := hasClsact(link); err != nil || !is {
			return errors.Join(err, fmt.Errorf("its qdisc ingress conflicts with clsact; remove it with tc qdisc del dev %s ingress", link.Attrs().Name))
		}
	} else if err != nil {
		return err
	}
	err = netlink.FilterReplace(&netlink.BpfFilter{FilterAttrs: filterAttrs(link), Fd: program.FD(), Name: filterName, DirectAction: true})
	if err != nil && added {
		return errors.Join(err, netlink.QdiscDel(clsact(link)))
	}
	return err
}

// IsAttached reports whether the loopback interface has its filter. The bridge's filter is deleted with the bridge.
func IsAttached() (bool, error) {
	link, err := netlink.LinkByName(loopback)
	if err != nil {
		return false, err
	}
	return hasFilter(link)
}

// Detach removes the loopback interface's filter, and its qdisc unless another program has a filter there.
func Detach() error {
	link, err := netlink.LinkByName(loopback)
	if err != nil {
		return err
	}
	ours := filterAttrs(link)
	ours.Handle = 0 // all of this priority
	if err := netlink.FilterDel(&netlink.GenericFilter{FilterAttrs: ours, FilterType: "bpf"}); err != nil {
		return err
	}
	for _, hook := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		if others, err := netlink.FilterList(link, hook); err != nil || len(others) > 0 {
			return err
		}
	}
	return netlink.QdiscDel(clsact(link))
}

func hasFilter(link netlink.Link) (bool, error) {
	filters, err := netlink.FilterList(link, netlink.HANDLE_MIN_EGRESS)
	return slices.ContainsFunc(filters, func(filter netlink.Filter) bool {
		program, is := filter.(*netlink.BpfFilter)
		return is && program.Name == filterName
	}), err
}

func hasClsact(link netlink.Link) (bool, error) {
	qdiscs, err := netlink.QdiscList(link)
	return slices.ContainsFunc(qdiscs, func(qdisc netlink.Qdisc) bool { return qdisc.Type() == "clsact" }), err
}

func clsact(link netlink.Link) netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
}

func filterAttrs(link netlink.Link) netlink.FilterAttrs {
	return netlink.FilterAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_MIN_EGRESS, Handle: 1, Priority: priority, Protocol: unix.ETH_P_ALL}
}
