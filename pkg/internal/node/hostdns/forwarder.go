package hostdns

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// exchangeTimeout is longer than CoreDNS waits. So CoreDNS notices that the resolvers are unreachable, and
	// then fails queries immediately.
	exchangeTimeout = 3 * time.Second
	// nextResolverDelay lets the third resolver answer within the second that CoreDNS's health check waits.
	nextResolverDelay = 350 * time.Millisecond
	// reloadInterval is how long the list of resolvers is cached.
	reloadInterval = time.Second
)

// Forwarder is the HTTP handler that sends a Proxy's queries to the host's current resolvers. The Proxy is a
// DNS server in CoreDNS's pod.
type Forwarder struct {
	KubeletConfig KubeletConfigPaths
	// Port is the resolvers' port.
	Port uint16

	mu        sync.Mutex
	loadedAt  time.Time
	resolvers []netip.Addr
	loadErr   error
}

func (f *Forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	params := r.URL.Query()
	network := params.Get(networkParam)
	query, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageSize))
	if err != nil || len(query) < headerSize || (network != "udp" && network != "tcp") {
		http.Error(w, "expected a DNS query, and the network udp or tcp", http.StatusBadRequest)
		return
	}
	response, err := f.forward(r.Context(), network, query, params[skipParam])
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/dns-message")
	_, _ = w.Write(response)
}

func (f *Forwarder) currentResolvers() ([]netip.Addr, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.loadedAt) >= reloadInterval {
		f.resolvers, f.loadErr = f.KubeletConfig.resolvers()
		f.loadedAt = time.Now()
	}
	return slices.Clone(f.resolvers), f.loadErr
}

// forward returns the first response. It also asks the next resolver when one fails or is slow. skip lists the
// resolvers that CoreDNS has already tried.
func (f *Forwarder) forward(ctx context.Context, network string, query []byte, skip []string) ([]byte, error) {
	resolvers, err := f.currentResolvers()
	if err != nil {
		return nil, err
	}
	resolvers = slices.DeleteFunc(resolvers, func(addr netip.Addr) bool { return slices.Contains(skip, addr.String()) })
	if len(resolvers) == 0 {
		return nil, errors.New("the pod's resolvers are unreachable, and the host has no others")
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	type result struct {
		response []byte
		err      error
	}
	results := make(chan result, len(resolvers))
	var errs []error
	for next := 0; len(errs) < len(resolvers); next++ {
		var slow <-chan time.Time
		if next < len(resolvers) {
			resolver := netip.AddrPortFrom(resolvers[next], f.Port)
			go func() {
				response, err := exchange(ctx, network, resolver, query)
				results <- result{response, err}
			}()
			slow = time.After(nextResolverDelay)
		}
		select {
		case <-slow:
		case r := <-results:
			if r.err == nil {
				return r.response, nil
			}
			errs = append(errs, r.err)
		}
	}
	return nil, errors.Join(errs...)
}

func exchange(ctx context.Context, network string, resolver netip.AddrPort, query []byte) ([]byte, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, network, resolver.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if network == "tcp" {
		if _, err := conn.Write(frame(query)); err != nil {
			return nil, err
		}
		return readFrame(conn)
	}
	if _, err := conn.Write(query); err != nil {
		return nil, err
	}
	for buffer, id := make([]byte, maxMessageSize), query[:2]; ; {
		if size, err := conn.Read(buffer); err != nil || bytes.HasPrefix(buffer[:size], id) {
			return buffer[:size], err
		}
	}
}
