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

// The delay line joins two taps in this process, as many kernels lack netem. The near one takes the
// operator's address over from the bridge, and the far one is plugged into that.
const nearTap, farTap = "near", "far"

// Delay puts the operator a round trip of this length away from every host, until undo is called.
// The hosts stay as close to each other as they were.
func (l *Lab) Delay(roundTrip time.Duration) (undo func() error, err error) {
	var (
		near, far *os.File
		lines     sync.WaitGroup
	)
	bridge, address := &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName)}, l.lan(nil).address(gateway)
	err = l.operator().do(func() (err error) {
		if near, err = openTap(nearTap); err != nil {
			return err
		}
		if far, err = openTap(farTap); err != nil {
			return err
		}
		own, err := netlink.ParseAddr(address + "/24")
		return errors.Join(err,
			netlink.AddrDel(bridge, own), netlink.LinkSetARPOff(bridge), netlink.LinkSetHardwareAddr(bridge, hardwareAddress(0)),
			netlink.LinkSetHardwareAddr(device(nearTap), hardwareAddress(gateway)), bringUp(nearTap, address),
			netlink.LinkSetMaster(device(farTap), bridge), netlink.LinkSetUp(device(farTap)))
	})
	if err != nil {
		_, _ = near.Close(), far.Close()
		return nil, fmt.Errorf("add the delay line: %w", err)
	}
	lines.Go(func() { carry(near, far, roundTrip/2) })
	lines.Go(func() { carry(far, near, roundTrip/2) })
	return func() error {
		err := errors.Join(near.Close(), far.Close())
		lines.Wait()
		return errors.Join(err, l.operator().do(func() error {
			return errors.Join(netlink.LinkSetHardwareAddr(bridge, hardwareAddress(gateway)), netlink.LinkSetARPOn(bridge), bringUp(bridgeName, address))
		}))
	}, nil
}

func device(name string) netlink.Link { return &netlink.Device{LinkAttrs: linkAttrs(name)} }

// openTap makes a tap that lasts until it is closed. It passes on 64 KiB as one frame, so carrying costs little.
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

// carry copies frames in order, each after the delay, until from is closed.
func carry(from, to *os.File, delay time.Duration) {
	type frame struct {
		data []byte
		due  time.Time
	}
	underway := make(chan frame, 1<<14)
	go func() {
		defer close(underway)
		for buffer := make([]byte, 1<<17); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			underway <- frame{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for f := range underway {
		time.Sleep(time.Until(f.due))
		_, _ = to.Write(f.data) // A link may lose a frame.
	}
}
