// Package hostdns forwards CoreDNS's queries to the resolvers that its pod cannot use directly: those on the host's
// loopback, and those that the host got after the pod had started. A Proxy in the pod sends each query over a Unix
// socket to a Forwarder on the host. Neither parses more than a message's header.
package hostdns

import (
	"encoding/binary"
	"io"
	"path/filepath"
	"slices"
)

const (
	// Port is the standard DNS port. A resolv.conf cannot specify another.
	Port = 53

	headerSize     = 12
	maxMessageSize = 1<<16 - 1

	// The parameters of the HTTP request whose body is the query.
	networkParam = "network" // udp or tcp
	skipParam    = "skip"    // a resolver that CoreDNS has already tried
)

// Socket returns the Forwarder's socket. It is next to the API view's, in the directory that CoreDNS's pod mounts.
func Socket(viewSocket string) string { return filepath.Join(filepath.Dir(viewSocket), "dns.sock") }

// readFrame reads a message from a TCP stream.
func readFrame(stream io.Reader) ([]byte, error) {
	var size uint16
	if err := binary.Read(stream, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size)
	_, err := io.ReadFull(stream, message)
	return message, err
}

// frame encodes a message for a TCP stream.
func frame(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

// serverFailure returns the SERVFAIL response to a query.
func serverFailure(query []byte) []byte {
	const isResponse, recursionAvailable, servfail = 0x80, 0x80, 2
	response := slices.Clone(query)
	response[2] |= isResponse
	response[3] = recursionAvailable | servfail
	return response
}
