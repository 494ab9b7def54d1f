//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The network is one bridge in the operator's namespace. A site is one more such namespace,
// plugged in here as a host is.
const (
	bridgeName = "br0"
	gateway    = 1
	firstHost  = 11

	threadNetwork = "/proc/thread-self/ns/net"
)

// lan is a /24 on a bridge in its router's namespace.
type lan struct {
	router namespace
	prefix string
	// knownHosts is apart for each, as all sites use the same addresses.
	knownHosts string
	private    bool
}

// lan returns a site's network, or for nil the lab's own.
func (l *Lab) lan(site *Site) lan {
	if site == nil {
		return lan{router: l.operator(), prefix: "10.77.0.", knownHosts: l.KnownHosts()}
	}
	return lan{router: site.router(), prefix: "192.168.7.", knownHosts: l.path("sites", site.Name, "known_hosts"), private: true}
}

func (n lan) address(number int) string { return n.prefix + strconv.Itoa(number) }

// hardwareAddress is the same on every boot, so that the neighbours' ARP caches stay right.
func hardwareAddress(number int) net.HardwareAddr {
	return net.HardwareAddr{0x02, 0x77, 0, 0, 0, byte(number)}
}

// namespace is the path of a network namespace.
type namespace string

// do runs action on a thread that is in the namespace. Goroutines that action starts are not in it.
func (n namespace) do(action func() error) error {
	return onThread(func() error { return enter(string(n)) }, action)
}

func enter(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Setns(int(f.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter %s: %w", path, err)
	}
	return nil
}

func onThread(move, action func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(threadNetwork)
		if err != nil {
			result <- err
			return
		}
		defer home.Close()
		if err = move(); err == nil {
			err = action()
		}
		// A thread that cannot go home stays locked, and so ends with this goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// operator is the operator's namespace. The lab adds no mounts to this machine but its and the sites'.
func (l *Lab) operator() namespace { return namespace(l.path("netns")) }

func (n namespace) exists() bool {
	var stat unix.Statfs_t
	return unix.Statfs(string(n), &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

func (n namespace) remove() error {
	if !n.exists() {
		return nil
	}
	return unix.Unmount(string(n), unix.MNT_DETACH)
}

// create makes the router's namespace, and pins it by a mount.
func (n lan) create() error {
	pin := string(n.router)
	if err := os.WriteFile(pin, nil, 0o600); err != nil {
		return err
	}
	return onThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		if err := mount(threadNetwork, pin, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		bridge := &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName)}
		bridge.HardwareAddr = hardwareAddress(gateway)
		if err := netlink.LinkAdd(bridge); err != nil {
			return fmt.Errorf("add a bridge: %w", err)
		}
		if err := bringUp(bridgeName, n.address(gateway)); err != nil {
			return err
		}
		// A router with no routes answers "unreachable", where a mere host would let the sender wait.
		return setForwarding("1")
	})
}

func linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

func setForwarding(value string) error {
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte(value), 0)
}

// bringUp starts the loopback and the named link of the thread's namespace.
func bringUp(name, address string) error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: linkAttrs("lo")}); err != nil {
		return fmt.Errorf("start the loopback: %w", err)
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find %s: %w", name, err)
	}
	ip := &net.IPNet{IP: net.ParseIP(address), Mask: net.CIDRMask(24, 32)}
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ip}); err != nil {
		return fmt.Errorf("give %s its address: %w", name, err)
	}
	return netlink.LinkSetUp(link)
}

func (h *Host) port() string { return fmt.Sprintf("port%d", h.number) }

// wire gives the process pid, which has a new network namespace, the host's network card.
func (h *Host) wire(pid int) error {
	err := h.lan.router.do(func() error {
		// The kernel clears a dead namespace away in its own time, so the last boot's port may linger.
		if old, err := netlink.LinkByName(h.port()); err == nil {
			if err := netlink.LinkDel(old); err != nil && !errors.Is(err, unix.ENODEV) {
				return err
			}
		}
		cable := netlink.NewVeth(linkAttrs(h.port()))
		cable.Flags = net.FlagUp
		cable.PeerName, cable.PeerHardwareAddr, cable.PeerNamespace = "eth0", hardwareAddress(h.number), netlink.NsPid(pid)
		return netlink.LinkAdd(cable)
	})
	if err != nil {
		return fmt.Errorf("add a network card: %w", err)
	}
	err = networkOf(pid).do(func() error {
		if err := bringUp("eth0", h.Address); err != nil {
			return err
		}
		if h.lan.private {
			if err := sendSingly("eth0"); err != nil {
				return err
			}
		}
		// A new namespace takes this over from the real machine, but a bare host has it off.
		if err := setForwarding("0"); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(h.lan.address(gateway))})
	})
	if err != nil {
		return err
	}
	return h.plug()
}

func networkOf(pid int) namespace { return namespace(fmt.Sprintf("/proc/%d/ns/net", pid)) }

// plug puts the host's port on the bridge, or takes it off if the host's link is cut.
func (h *Host) plug() error {
	_, err := os.Stat(h.path("cut"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	cut := err == nil
	return h.lan.router.do(func() error {
		port, err := netlink.LinkByName(h.port())
		if errors.As(err, &netlink.LinkNotFoundError{}) {
			return nil // The host is off, and wire will call again.
		}
		if err != nil {
			return err
		}
		if cut {
			err = netlink.LinkSetNoMaster(port)
		} else {
			err = netlink.LinkSetMaster(port, &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName)})
		}
		if errors.Is(err, unix.ENODEV) {
			return nil
		}
		return err
	})
}
