package lanaddress

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
)

// link sends and receives the ARP packets of one network interface.
type link struct {
	name   string
	client *arp.Client
	// failed is set once the socket no longer receives, as after the interface was down.
	failed atomic.Bool
}

// received is an ARP packet from another host.
type received struct {
	*arp.Packet
	link *link
}

// openLink sends the interface's packets to inbox, until it is closed or ctx ends.
func openLink(ctx context.Context, name string, inbox chan<- received) (*link, error) {
	device, err := net.InterfaceByName(name)
	if err != nil {
		return nil, err
	}
	client, err := arp.Dial(device)
	if err != nil {
		return nil, err
	}
	l := &link{name: name, client: client}
	go func() {
		defer l.failed.Store(true)
		for ctx.Err() == nil {
			packet, _, err := client.Read()
			switch {
			case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, arp.ErrInvalidIP): // A malformed packet.
			case err != nil:
				return
			case !bytes.Equal(packet.SenderHardwareAddr, client.HardwareAddr()):
				select {
				case inbox <- received{packet, l}:
				case <-ctx.Done():
				}
			}
		}
	}()
	return l, nil
}

// probe asks who has an address. It names no sender, so it changes no host's ARP cache (RFC 5227).
func (l *link) probe(address netip.Addr) error {
	return l.request(netip.IPv4Unspecified(), address, make(net.HardwareAddr, 6))
}

// announce sends a gratuitous ARP request. Hosts ignore a request's target hardware address, so it carries
// serviceTag: a value that is the same on all nodes that serve the Service, and tells them apart from other devices.
func (l *link) announce(address netip.Addr, serviceTag net.HardwareAddr) error {
	return l.request(address, address, serviceTag)
}

func (l *link) request(sender, target netip.Addr, targetHardware net.HardwareAddr) error {
	packet, err := arp.NewPacket(arp.OperationRequest, l.client.HardwareAddr(), sender, targetHardware, target)
	if err != nil {
		return err
	}
	return l.client.WriteTo(packet, ethernet.Broadcast)
}
