// Package containerd is a minimal client of containerd's own API, for the few calls that adding a layer needs.
// containerd's client library would add all of gRPC to a program that every host downloads.
//
// The field numbers are those of github.com/containerd/containerd/api.
package containerd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// namespace has the images of the kubelet.
const namespace = "k8s.io"

// The errors for gRPC's status codes 5 and 6.
var (
	ErrNotFound      = errors.New("not found")
	ErrAlreadyExists = errors.New("already exists")
)

// Client is a client of one containerd.
type Client struct {
	transport http.RoundTripper
	lease     string
}

// New returns a client that calls socket for each new connection. The path may start with unix://.
func New(socket func() string) Client {
	return Client{transport: grpcwire.UnixTransport(socket)}
}

// WithLease returns a client whose new blobs and snapshots are safe from garbage collection until release is called.
// If this process ends first, the lease expires after a day, like that of containerd's own pull.
func (c Client) WithLease(ctx context.Context) (leased Client, release func(), err error) {
	id := "yurtadm-" + rand.Text()
	expiry := time.Now().Add(24 * time.Hour).UTC().Format(time.RFC3339)
	if _, err := c.call(ctx, "leases.v1.Leases/Create", encodeString(1, id), label(3, "containerd.io/gc.expire", expiry)); err != nil {
		return Client{}, nil, err
	}
	return Client{transport: c.transport, lease: id}, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_, _ = c.call(ctx, "leases.v1.Leases/Delete", encodeString(1, id))
	}, nil
}

// stream is the response to a call.
type stream struct {
	method   string
	response *http.Response
}

func (c Client) open(ctx context.Context, method string, frames io.Reader) (stream, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/containerd.services."+method, frames)
	if err != nil {
		return stream{}, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "Containerd-Namespace": {namespace}}
	if c.lease != "" {
		request.Header.Set("Containerd-Lease", c.lease)
	}
	response, err := c.transport.RoundTrip(request) //nolint:bodyclose // The stream closes it.
	if err != nil {
		return stream{}, fmt.Errorf("containerd's %s: %w", method, err)
	}
	return stream{method, response}, nil
}

func (s stream) Close() error { return s.response.Body.Close() }

// next returns the next message, or io.EOF if the call has succeeded.
func (s stream) next() ([]byte, error) {
	frame, err := grpcwire.ReadFrame(s.response.Body)
	if !errors.Is(err, io.EOF) {
		return grpcwire.Unframe(frame), err
	}
	metadata := func(key string) string { return cmp.Or(s.response.Trailer.Get(key), s.response.Header.Get(key)) }
	switch metadata("Grpc-Status") {
	case "0":
		return nil, io.EOF
	case "5":
		err = ErrNotFound
	case "6":
		err = ErrAlreadyExists
	default:
		message, _ := url.PathUnescape(metadata("Grpc-Message"))
		err = errors.New(cmp.Or(message, "invalid gRPC response"))
	}
	return nil, fmt.Errorf("containerd's %s: %w", s.method, err)
}

// call sends one message with these fields. It concatenates the messages of the response, which in protobuf merges them.
func (c Client) call(ctx context.Context, method string, fields ...[]byte) ([]byte, error) {
	s, err := c.open(ctx, method, bytes.NewReader(grpcwire.Frame(slices.Concat(fields...))))
	if err != nil {
		return nil, err
	}
	defer s.Close()
	var merged []byte
	for {
		message, err := s.next()
		if errors.Is(err, io.EOF) {
			return merged, nil
		} else if err != nil {
			return nil, err
		}
		merged = append(merged, message...)
	}
}

func encodeString(number protowire.Number, value string) []byte {
	return grpcwire.EncodeField(number, []byte(value))
}

func message(number protowire.Number, fields ...[]byte) []byte {
	return grpcwire.EncodeField(number, slices.Concat(fields...))
}

// label encodes one entry of a map.
func label(number protowire.Number, key, value string) []byte {
	return message(number, encodeString(1, key), encodeString(2, value))
}

func nestedMessage(parent []byte, number protowire.Number) []byte {
	return []byte(grpcwire.String(parent, number))
}
