package tunnel

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// packetType is PacketType in konnectivity's client.proto.
type packetType uint64

const (
	dialRequest packetType = iota
	dialResponse
	closeRequest
	closeResponse
	data
)

const (
	typeField = 1
	// maxPacketSize is far more than konnectivity sends at once. It is also far less than gRPC's limit, which a packet
	// must not exceed after it is encoded again, as that would close the tunnel.
	maxPacketSize = 1 << 20
)

// packet has the fields of konnectivity's Packet. dialID, which konnectivity calls random, matches a dial's response
// to its request. The agent then chooses the connID.
type packet struct {
	packetType                       packetType
	dialID, connID                   uint64
	protocol, address, failure, data string
}

// packetFields are field numbers: of the payload in a Packet, and of the others in that payload. 0 is no valid number.
type packetFields struct {
	payload, dialID, connID, protocol, address, failure, data protowire.Number
}

func (t packetType) fields() packetFields {
	switch t {
	case dialRequest:
		return packetFields{payload: 2, protocol: 1, address: 2, dialID: 3}
	case dialResponse:
		return packetFields{payload: 3, failure: 1, connID: 2, dialID: 3}
	case closeRequest:
		return packetFields{payload: 5, connID: 1}
	case closeResponse:
		return packetFields{payload: 6, connID: 2}
	case data:
		return packetFields{payload: 4, connID: 1, data: 3}
	}
	return packetFields{}
}

// parsePacket reports false for a frame that is compressed, too large, or not a packet of the types above.
func parsePacket(frame []byte) (packet, bool) {
	if frame[0] != 0 || len(frame) > maxPacketSize {
		return packet{}, false
	}
	message := grpcwire.Unframe(frame)
	kind := packetType(grpcwire.Varint(message, typeField))
	f := kind.fields()
	payloads := grpcwire.Fields(message, f.payload)
	if len(payloads) != 1 {
		return packet{}, false
	}
	payload := payloads[0]
	return packet{
		packetType: kind, dialID: grpcwire.Varint(payload, f.dialID), connID: grpcwire.Varint(payload, f.connID),
		protocol: grpcwire.String(payload, f.protocol), address: grpcwire.String(payload, f.address),
		failure: grpcwire.String(payload, f.failure), data: grpcwire.String(payload, f.data),
	}, true
}

func (p packet) frame() []byte {
	id := func(number protowire.Number, value uint64) []byte {
		if number == 0 || value == 0 {
			return nil
		}
		return grpcwire.EncodeVarint(number, value)
	}
	text := func(number protowire.Number, value string) []byte {
		if number == 0 || value == "" {
			return nil
		}
		return grpcwire.EncodeField(number, []byte(value))
	}
	f := p.packetType.fields()
	payload := slices.Concat(id(f.dialID, p.dialID), id(f.connID, p.connID),
		text(f.protocol, p.protocol), text(f.address, p.address), text(f.failure, p.failure), text(f.data, p.data))
	return grpcwire.Frame(slices.Concat(id(typeField, uint64(p.packetType)), grpcwire.EncodeField(f.payload, payload)))
}
