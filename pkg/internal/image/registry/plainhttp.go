package registry

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// plainHTTPHosts are the hosts for which the user allows plain HTTP.
type plainHTTPHosts map[string]bool

func hostKey(host string) string { return strings.TrimSuffix(strings.ToLower(host), ":80") }

func (p plainHTTPHosts) add(host string) { p[hostKey(host)] = true }

// allows is always true for loopback. Names under .localhost do not count, because DNS may resolve them to any address.
func (p plainHTTPHosts) allows(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	address, err := netip.ParseAddr(name)
	return p[hostKey(host)] || strings.EqualFold(name, "localhost") || err == nil && address.IsLoopback()
}

func (p plainHTTPHosts) check(request *http.Request) error {
	if request.URL.Scheme == "https" || p.allows(request.URL.Host) {
		return nil
	}
	return &plainHTTPError{host: request.URL.Host, fallback: request.URL.Path == "/v2/" && request.Response == nil}
}

// plainHTTPError reports a request that was blocked because it would use plain HTTP.
type plainHTTPError struct {
	host string
	// fallback is true if no server referred to this URL, and the registry library tried it after HTTPS failed.
	fallback bool
}

func (e *plainHTTPError) Error() string { return "plain HTTP to " + e.host + " is not allowed" }

func plainHTTPHint(host string) string {
	return fmt.Sprintf("if you trust the network with passwords and images, add --plain-http %s, or list it in %s", host, PlainHTTPVariable)
}

// requireTLS checks each request, since the registry library falls back to plain HTTP at private
// addresses, and follows token realms, upload locations and redirects to any host.
type requireTLS struct {
	next   http.RoundTripper
	except plainHTTPHosts
}

func (t requireTLS) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.except.check(request); err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	return t.next.RoundTrip(request)
}
