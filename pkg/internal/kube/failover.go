package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	probeTimeout   = 10 * time.Second
	requestTimeout = time.Minute
)

var errUnauthorized = errors.New("it rejects the credentials")

// failover sends requests to one ready server, and looks for another when that one fails.
type failover struct {
	servers []*url.URL
	next    http.RoundTripper
	current atomic.Pointer[url.URL]
}

func (f *failover) RoundTrip(req *http.Request) (*http.Response, error) {
	if len(f.servers) <= 1 {
		return f.next.RoundTrip(req)
	}
	resp, err := f.send(req)
	// A server that has just restarted forbids everything until it has loaded the RBAC roles.
	if err == nil && resp.StatusCode == http.StatusForbidden {
		if retry, canRetry := cloneForRetry(req); canRetry {
			resp.Body.Close()
			return f.send(retry)
		}
	}
	// A failed write may still have been applied, so only the caller can decide to retry it.
	if _, noServer := errors.AsType[*NoServerError](err); err != nil && !noServer && req.Method == http.MethodGet && req.Context().Err() == nil {
		return f.send(req)
	}
	return resp, err
}

// cloneForRetry returns a request that can be sent again, and false if its body cannot be read again.
func cloneForRetry(req *http.Request) (*http.Request, bool) {
	if req.GetBody == nil {
		return req, req.Body == nil || req.Body == http.NoBody
	}
	retry := req.Clone(req.Context())
	var err error
	retry.Body, err = req.GetBody()
	return retry, err == nil
}

func (f *failover) send(req *http.Request) (*http.Response, error) {
	server := f.current.Load()
	if server == nil {
		var err error
		if server, err = f.firstReady(req); err != nil {
			return nil, err
		}
		f.current.Store(server)
	}
	req = req.Clone(req.Context())
	req.URL.Host, req.Host = server.Host, ""
	resp, err := f.next.RoundTrip(req)
	if err != nil || resp.StatusCode == http.StatusForbidden || resp.StatusCode >= http.StatusInternalServerError {
		f.current.CompareAndSwap(server, nil)
	}
	return resp, err
}

// NoServerError lists why each API server is not ready.
type NoServerError struct{ reasons []string }

func (e *NoServerError) Error() string {
	return "no API server is ready:\n  " + strings.Join(e.reasons, "\n  ")
}

// firstReady probes all servers in parallel, so an unreachable one causes no delay.
func (f *failover) firstReady(req *http.Request) (*url.URL, error) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	errs := make([]error, len(f.servers))
	finished := make(chan int, len(f.servers))
	credentials := req.Header.Values("Authorization")
	for i, server := range f.servers {
		go func() {
			errs[i] = checkReadyz(ctx, f.next, server, credentials)
			finished <- i
		}()
	}
	for range f.servers {
		if i := <-finished; errs[i] == nil {
			return f.servers[i], nil
		}
	}
	// Send the request anyway, so that the caller gets an authentication error and can distinguish it from an outage.
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, errUnauthorized) }); i >= 0 {
		return f.servers[i], nil
	}
	noServer := &NoServerError{}
	for i, server := range f.servers {
		noServer.reasons = append(noServer.reasons, fmt.Sprintf("%s: %v", server.Host, errs[i]))
	}
	return nil, noServer
}

func checkReadyz(ctx context.Context, transport http.RoundTripper, server *url.URL, authorization []string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("readyz").String(), nil)
	if err != nil {
		return err
	}
	req.Header["Authorization"] = authorization
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	switch resp.StatusCode {
	case http.StatusOK:
		return err
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w: %s", errUnauthorized, resp.Status)
	}
	var failing []string
	for line := range strings.Lines(string(body)) {
		if check, failed := strings.CutPrefix(line, "[-]"); failed {
			name, _, _ := strings.Cut(check, " ")
			failing = append(failing, name)
		}
	}
	if len(failing) == 0 {
		return errors.New(resp.Status)
	}
	return fmt.Errorf("failing checks: %s", strings.Join(failing, ", "))
}
