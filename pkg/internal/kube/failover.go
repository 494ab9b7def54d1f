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

var errTurnedAway = errors.New("it refuses our credentials")

// failover sends requests to one ready server, and looks for another when that one fails.
type failover struct {
	servers []*url.URL
	next    http.RoundTripper
	current atomic.Pointer[url.URL]
}

func (f *failover) RoundTrip(req *http.Request) (*http.Response, error) {
	if len(f.servers) == 1 {
		return f.next.RoundTrip(req)
	}
	resp, err := f.send(req)
	// A server that has just restarted forbids everything until it has read the roles.
	if err == nil && resp.StatusCode == http.StatusForbidden {
		if again, rewound := rewind(req); rewound {
			resp.Body.Close()
			return f.send(again)
		}
	}
	// A write may have arrived, so only its sender can decide to repeat it.
	if _, none := errors.AsType[*NoServerError](err); err != nil && !none && req.Method == http.MethodGet && req.Context().Err() == nil {
		return f.send(req)
	}
	return resp, err
}

// rewind returns a request that can be sent once more, unless its body is spent.
func rewind(req *http.Request) (*http.Request, bool) {
	if req.GetBody == nil {
		return req, req.Body == nil || req.Body == http.NoBody
	}
	again := req.Clone(req.Context())
	var err error
	again.Body, err = req.GetBody()
	return again, err == nil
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

// NoServerError says what each API server said instead of being ready.
type NoServerError struct{ answers []string }

func (e *NoServerError) Error() string {
	return "no API server is ready:\n  " + strings.Join(e.answers, "\n  ")
}

// firstReady asks all servers at once, so a dead one costs no time.
func (f *failover) firstReady(req *http.Request) (*url.URL, error) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	errs := make([]error, len(f.servers))
	answered := make(chan int, len(f.servers))
	credentials := req.Header.Values("Authorization")
	for i, server := range f.servers {
		go func() {
			errs[i] = ready(ctx, f.next, server, credentials)
			answered <- i
		}()
	}
	for range f.servers {
		if i := <-answered; errs[i] == nil {
			return f.servers[i], nil
		}
	}
	// The request itself will get the reason, in a form that its sender can tell from an outage.
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, errTurnedAway) }); i >= 0 {
		return f.servers[i], nil
	}
	none := &NoServerError{}
	for i, server := range f.servers {
		none.answers = append(none.answers, fmt.Sprintf("%s: %v", server.Host, errs[i]))
	}
	return nil, none
}

func ready(ctx context.Context, transport http.RoundTripper, server *url.URL, authorization []string) error {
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
		return fmt.Errorf("%w: %s", errTurnedAway, resp.Status)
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
