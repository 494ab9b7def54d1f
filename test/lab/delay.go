//go:build linux

package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Latency is simulated by copying frames between two tap devices in this process, because many kernels have no
// netem. The address of the operator's machine, which is also the lab's gateway, moves from the bridge to
// operatorTap, and bridgeTap is attached to the bridge.
const operatorTap, bridgeTap = "near", "far"

// Delay adds this round-trip time between the operator and every host, until undo is called. The latency
// between hosts does not change.
func (l *Lab) Delay(roundTrip time.Duration) (undo func() error, err error) {
	var (
		operatorSide, bridgeSide *os.File
		copiers                  sync.WaitGroup
	)
	const noHostOctet = 0 // The bridge gets a MAC address that no host has.
	bridge, address := &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName)}, l.lan(nil).address(gatewayOctet)
	err = l.operatorNetns().do(func() (err error) {
		if operatorSide, err = openTap(operatorTap); err != nil {
			return err
		}
		if bridgeSide, err = openTap(bridgeTap); err != nil {
			return err
		}
		own, err := netlink.ParseAddr(address + "/24")
		return errors.Join(err,
			netlink.AddrDel(bridge, own), netlink.LinkSetARPOff(bridge), netlink.LinkSetHardwareAddr(bridge, hardwareAddress(noHostOctet)),
			netlink.LinkSetHardwareAddr(device(operatorTap), hardwareAddress(gatewayOctet)), bringUp(operatorTap, address),
			netlink.LinkSetMaster(device(bridgeTap), bridge), netlink.LinkSetUp(device(bridgeTap)))
	})
	if err != nil {
		_, _ = operatorSide.Close(), bridgeSide.Close()
		return nil, fmt.Errorf("create the tap devices for latency: %w", err)
	}
	copiers.Go(func() { copyDelayed(operatorSide, bridgeSide, roundTrip/2) })
	copiers.Go(func() { copyDelayed(bridgeSide, operatorSide, roundTrip/2) })
	return func() error {
		err := errors.Join(operatorSide.Close(), bridgeSide.Close())
		copiers.Wait()
		return errors.Join(err, l.operatorNetns().do(func() error {
			return errors.Join(netlink.LinkSetHardwareAddr(bridge, hardwareAddress(gatewayOctet)), netlink.LinkSetARPOn(bridge), bringUp(bridgeName, address))
		}))
	}, nil
}

func device(name string) netlink.Link { return &netlink.Device{LinkAttrs: linkAttrs(name)} }

// openTap creates a tap device that exists until it is closed. TSO lets it pass 64 KiB as one frame, which
// makes copying cheap.
func openTap(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	if err := errors.Join(unix.IoctlIfreq(fd, unix.TUNSETIFF, request), unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4)); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}

// copyDelayed copies frames in order, each after the delay, until from is closed.
func copyDelayed(from, to *os.File, delay time.Duration) {
	type frame struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan frame, 1<<14)
	go func() {
		defer close(inFlight)
		for buffer := make([]byte, 1<<17); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- frame{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for f := range inFlight {
		time.Sleep(time.Until(f.due))
		_, _ = to.Write(f.data) // A link may lose a frame.
	}
}
