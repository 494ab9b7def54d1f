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

// The lab's network is one bridge in the operator's network namespace, in which tests run yurtadm. Each site has
// its own namespace and bridge, and is attached to the lab's bridge like a host.
const (
	bridgeName = "br0"
	// gatewayOctet and firstHostOctet are the last bytes of the router's and the first host's IP addresses.
	gatewayOctet   = 1
	firstHostOctet = 11

	threadNetwork = "/proc/thread-self/ns/net"
)

// lan is a /24 on a bridge in its router's namespace.
type lan struct {
	router namespace
	prefix string
	// Each network has its own known_hosts file, because all sites use the same addresses.
	knownHosts string
	behindNAT  bool
}

// lan returns a site's network, or for nil the lab's own.
func (l *Lab) lan(site *Site) lan {
	if site == nil {
		return lan{router: l.operatorNetns(), prefix: "10.77.0.", knownHosts: l.KnownHosts()}
	}
	return lan{router: site.router(), prefix: "192.168.7.", knownHosts: l.path("sites", site.Name, "known_hosts"), behindNAT: true}
}

func (n lan) address(number int) string { return n.prefix + strconv.Itoa(number) }

// hardwareAddress is the same on every boot, so that the neighbours' ARP caches stay valid.
func hardwareAddress(number int) net.HardwareAddr {
	return net.HardwareAddr{0x02, 0x77, 0, 0, 0, byte(number)}
}

// namespace is the path of a network namespace.
type namespace string

// do runs action on a thread that is in the namespace. Goroutines that action starts are not in it.
func (n namespace) do(action func() error) error {
	return runOnLockedThread(func() error { return enter(string(n)) }, action)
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

func runOnLockedThread(switchNamespace, action func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		original, err := os.Open(threadNetwork)
		if err != nil {
			result <- err
			return
		}
		defer original.Close()
		if err = switchNamespace(); err == nil {
			err = action()
		}
		// A thread that cannot return to its original namespace stays locked, so it exits with this goroutine.
		if unix.Setns(int(original.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// operatorNetns returns the network namespace in which yurtadm runs. This and the sites' namespaces are the only
// mounts that the lab adds to this machine.
func (l *Lab) operatorNetns() namespace { return namespace(l.path("netns")) }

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

// create creates the router's namespace, and bind-mounts it so that it persists.
func (n lan) create() error {
	mountPoint := string(n.router)
	if err := os.WriteFile(mountPoint, nil, 0o600); err != nil {
		return err
	}
	return runOnLockedThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		if err := mount(threadNetwork, mountPoint, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		bridge := &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName)}
		bridge.HardwareAddr = hardwareAddress(gatewayOctet)
		if err := netlink.LinkAdd(bridge); err != nil {
			return fmt.Errorf("add a bridge: %w", err)
		}
		if err := bringUp(bridgeName, n.address(gatewayOctet)); err != nil {
			return err
		}
		// With forwarding and no routes, the kernel replies "unreachable". Without forwarding, the sender would
		// time out.
		return setForwarding("1")
	})
}

func linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

// deleteLink deletes a link of the current thread's namespace, if it exists.
func deleteLink(name string) error {
	if old, err := netlink.LinkByName(name); err == nil {
		if err := netlink.LinkDel(old); err != nil && !errors.Is(err, unix.ENODEV) {
			return err
		}
	}
	return nil
}

func setForwarding(value string) error {
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte(value), 0)
}

// bringUp sets lo and the named link up in the current thread's namespace, and adds the address.
func bringUp(name, address string) error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: linkAttrs("lo")}); err != nil {
		return fmt.Errorf("set lo up: %w", err)
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find %s: %w", name, err)
	}
	ip := &net.IPNet{IP: net.ParseIP(address), Mask: net.CIDRMask(24, 32)}
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ip}); err != nil {
		return fmt.Errorf("set the address of %s: %w", name, err)
	}
	return netlink.LinkSetUp(link)
}

// bridgePort is the name of the bridge's end of the host's veth pair. The other end is the host's eth0. For a
// guest, it is a tap device.
func (h *Host) bridgePort() string { return fmt.Sprintf("port%d", h.number) }

// createInterface creates the host's eth0 in the new network namespace of the process pid.
func (h *Host) createInterface(pid int) error {
	err := h.lan.router.do(func() error {
		// The kernel removes an unused namespace asynchronously, so the previous boot's port may still exist.
		if err := deleteLink(h.bridgePort()); err != nil {
			return err
		}
		veth := netlink.NewVeth(linkAttrs(h.bridgePort()))
		veth.Flags = net.FlagUp
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = "eth0", hardwareAddress(h.number), netlink.NsPid(pid)
		return netlink.LinkAdd(veth)
	})
	if err != nil {
		return fmt.Errorf("add a network interface: %w", err)
	}
	err = networkNamespaceOf(pid).do(func() error {
		if err := bringUp("eth0", h.Address); err != nil {
			return err
		}
		if h.lan.behindNAT {
			if err := disableGSO("eth0"); err != nil {
				return err
			}
		}
		// A new namespace inherits this setting from the real machine, but a freshly installed host has it off.
		if err := setForwarding("0"); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(h.lan.address(gatewayOctet))})
	})
	if err != nil {
		return err
	}
	return h.syncBridgePort()
}

func networkNamespaceOf(pid int) namespace { return namespace(fmt.Sprintf("/proc/%d/ns/net", pid)) }

// syncBridgePort attaches the host's port to the bridge, or detaches it if the host is disconnected.
func (h *Host) syncBridgePort() error {
	// The marker file "cut" exists while the host is disconnected.
	_, err := os.Stat(h.path("cut"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	disconnected := err == nil
	return h.lan.router.do(func() error {
		port, err := netlink.LinkByName(h.bridgePort())
		if errors.As(err, &netlink.LinkNotFoundError{}) {
			return nil // The host is off, and createInterface calls this again at boot.
		}
		if err != nil {
			return err
		}
		if disconnected {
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
