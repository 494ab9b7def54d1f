// Package grpcwire frames gRPC messages, and reads and writes single protobuf fields. Generated code would add all of
// gRPC to a program that every host downloads.
package grpcwire

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// prefixSize is the size of the "compressed" flag and the length, which precede a gRPC message.
	prefixSize = 5
	// maxMessageSize is gRPC's default limit.
	maxMessageSize = 4 << 20
)

// Frame returns a message as gRPC sends it, without compression.
func Frame(message []byte) []byte {
	return slices.Concat(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message)
}

// Unframe returns the message in a frame.
func Unframe(frame []byte) []byte { return frame[min(prefixSize, len(frame)):] }

// ReadFrame reads the next frame of a stream. It returns io.EOF if the stream has ended.
func ReadFrame(stream io.Reader) ([]byte, error) {
	var prefix [prefixSize]byte
	if _, err := io.ReadFull(stream, prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[1:])
	if size > maxMessageSize {
		return nil, fmt.Errorf("a gRPC message of %d bytes exceeds the limit of %d", size, maxMessageSize)
	}
	frame := make([]byte, prefixSize+size)
	copy(frame, prefix[:])
	_, err := io.ReadFull(stream, frame[prefixSize:])
	return frame, err
}

// Fields returns all values of a field of type string, bytes or message.
func Fields(message []byte, wanted protowire.Number) (values [][]byte) {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return values
		}
		if number == wanted && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			values = append(values, value)
		}
		message = message[size:]
	}
}

// String returns a field of type string, bytes or message.
func String(message []byte, number protowire.Number) string {
	return string(slices.Concat(Fields(message, number)...))
}

// Varint returns a field of an integer or enum type.
func Varint(message []byte, wanted protowire.Number) uint64 {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return 0
		}
		if number == wanted && kind == protowire.VarintType {
			value, _ := protowire.ConsumeVarint(message[protowire.SizeTag(number):])
			return value
		}
		message = message[size:]
	}
}

// EncodeField encodes a field of type string, bytes or message.
func EncodeField(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// EncodeVarint encodes a field of an integer or enum type.
func EncodeVarint(number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value)
}
