package nodeconfig

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// storePortOffset is the image store's port minus the API server's port. It also applies to forwarded ports.
const storePortOffset = StorePort - APIServerPort

var hostName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)

// Endpoint is the address of an API server, or of the image store on the same control plane.
type Endpoint struct {
	// Host is an IP address or a name.
	Host string
	Port uint16
}

// ParseEndpoint reads HOST or HOST:PORT.
func ParseEndpoint(text string) (Endpoint, error) {
	name, portText, err := net.SplitHostPort(text)
	if err != nil {
		name, portText = strings.Trim(text, "[]"), strconv.Itoa(APIServerPort)
	}
	name = strings.ToLower(name)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if _, err := netip.ParseAddr(name); err != nil && !hostName.MatchString(name) || portErr != nil || port == 0 {
		return Endpoint{}, fmt.Errorf("%q is not an address such as 10.0.0.11:%d", text, APIServerPort)
	}
	if port > math.MaxUint16-storePortOffset {
		return Endpoint{}, fmt.Errorf("%q has a port that is too high: the image store uses the port that is %d higher", text, storePortOffset)
	}
	return Endpoint{name, uint16(port)}, nil
}

func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// ImageStoreEndpoint returns where the same control plane serves images and accepts tunnels.
func (e Endpoint) ImageStoreEndpoint() Endpoint { return Endpoint{e.Host, e.Port + storePortOffset} }

// MarshalText implements encoding.TextMarshaler.
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Endpoint) UnmarshalText(text []byte) (err error) {
	*e, err = ParseEndpoint(string(text))
	return err
}
