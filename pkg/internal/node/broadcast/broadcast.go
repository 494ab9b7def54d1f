// Package broadcast receives UDP broadcasts on a node's LAN.
package broadcast

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"syscall"
)

// Address returns the last address of an IPv4 subnet.
func Address(subnet netip.Prefix) netip.Addr {
	ip := subnet.Addr().As4()
	binary.BigEndian.PutUint32(ip[:], binary.BigEndian.Uint32(ip[:])|^uint32(0)>>subnet.Bits())
	return netip.AddrFrom4(ip)
}

// Listen binds to the broadcast address, so that another socket can have the same port on the node's address.
// It shares the port with any other program that receives broadcasts there.
func Listen(ctx context.Context, address netip.AddrPort) (net.PacketConn, error) {
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		controlErr := conn.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) })
		return errors.Join(controlErr, err)
	}}
	return config.ListenPacket(ctx, "udp4", address.String())
}
