package remotelink

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

const (
	maxRetryDelay = 15 * time.Second
	// maxRefusedDelay keeps a removed node, or one whose control planes are older, from using up a metered link.
	maxRefusedDelay = 5 * time.Minute
	reportAfter     = 2 * time.Minute
)

var errRefused = errors.New("the control plane refuses the link")

// Agent is the node's end of the link.
type Agent struct {
	// ControlPlanes returns the API servers' endpoints, the best first.
	ControlPlanes func() []nodeconfig.Endpoint
	// IsUnreachable reports whether a control plane is known to be unreachable.
	IsUnreachable func(nodeconfig.Endpoint) bool
	// Transport must verify the control plane, present the kubelet's certificate, and use HTTP/1.1.
	Transport http.RoundTripper
	// Handler serves the control plane's requests.
	Handler http.Handler
	Log     *slog.Logger

	// pingEvery, if set, replaces both pingInterval and pingTimeout.
	pingEvery time.Duration
	// outage is nil unless the last attempt to open a link has failed.
	outage atomic.Pointer[outage]
}

// outage is a series of failed attempts to open a link.
type outage struct {
	since   time.Time
	refused bool
}

// Problem reports an outage that has outlasted a restart of the control planes. Its text does not change with each
// attempt, because every change is sent to the API server.
func (a *Agent) Problem() condition.Problem {
	switch o := a.outage.Load(); {
	case o == nil || time.Since(o.since) < reportAfter:
		return condition.Problem{}
	case o.refused:
		return condition.Problem{Reason: nodeconfig.LinkRefused, Cause: "the control planes refuse its link"}
	}
	return condition.Problem{Reason: nodeconfig.LinkUnreachable, Cause: "it cannot open its link to any control plane"}
}

func (a *Agent) recordFailure(err error) {
	next := &outage{since: time.Now(), refused: errors.Is(err, errRefused)}
	if last := a.outage.Load(); last != nil {
		next.since = last.since
	} else {
		a.Log.Warn("cannot open the link for remote access", "cause", err)
	}
	a.outage.Store(next)
}

// Run keeps a link open until ctx ends.
func (a *Agent) Run(ctx context.Context) {
	delays := backoff.ExponentialBackOff{InitialInterval: 250 * time.Millisecond, Multiplier: 2, MaxInterval: maxRefusedDelay, RandomizationFactor: 0.25}
	for {
		started := time.Now()
		err := a.serveAny(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil && time.Since(started) > maxRetryDelay {
			delays.Reset()
		}
		if err != nil {
			a.recordFailure(err)
		}
		if delays.MaxInterval = maxRetryDelay; errors.Is(err, errRefused) {
			delays.MaxInterval = maxRefusedDelay
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(delays.NextBackOff(), delays.MaxInterval*5/4)):
		}
	}
}

// serveAny serves the first control plane that accepts a link, and returns nil when that link has ended.
func (a *Agent) serveAny(ctx context.Context) error {
	errs := []error{errors.New("no control plane accepts it")}
	for _, controlPlane := range a.ControlPlanes() {
		err := a.serve(ctx, controlPlane)
		if err == nil {
			return nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", controlPlane.ImageStoreEndpoint(), err))
	}
	return errors.Join(errs...)
}

func (a *Agent) serve(ctx context.Context, controlPlane nodeconfig.Endpoint) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A control plane accepts links on the port of its image store.
	link, err := a.open(ctx, controlPlane.ImageStoreEndpoint(), cancel)
	if err != nil {
		return err
	}
	defer link.Close()
	a.outage.Store(nil)
	a.Log.Info("opened the link for remote access", "controlPlane", controlPlane)
	server := &http.Server{
		Handler: a.Handler, Protocols: onlyHTTP2(), ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelDebug),
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: cmp.Or(a.pingEvery, pingInterval), PingTimeout: cmp.Or(a.pingEvery, pingTimeout),
			MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: 15 * streamWindow,
		},
	}
	// If only the API port of a control plane is unreachable, its link must not be closed again and again.
	wasReachable := !a.IsUnreachable(controlPlane)
	_ = server.Serve(&oneConnListener{link, link.LocalAddr()}) // It returns at once, and the connection is still served.
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
			if wasReachable && a.shouldLeave(controlPlane) {
				return nil
			}
			wasReachable = wasReachable || !a.IsUnreachable(controlPlane)
		}
	}
}

// shouldLeave notices a dead control plane sooner than a ping does. If all are unreachable, the node's network is the
// cause, and the link may survive the outage.
func (a *Agent) shouldLeave(current nodeconfig.Endpoint) bool {
	return a.IsUnreachable(current) && slices.ContainsFunc(a.ControlPlanes(), func(other nodeconfig.Endpoint) bool { return !a.IsUnreachable(other) })
}

func (a *Agent) open(ctx context.Context, store nodeconfig.Endpoint, onClose context.CancelFunc) (*conn, error) {
	link := &conn{onClose: onClose}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { link.Conn = got.Conn }})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+store.String()+remote.LinkPath, nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {upgradeProtocol}}
	response, err := a.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(pingTimeout, func() { _ = link.Close() }).Stop()
	if response.StatusCode != http.StatusSwitchingProtocols {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 512))
		return nil, fmt.Errorf("%w: %s: %s", errRefused, response.Status, strings.TrimSpace(string(text)))
	}
	// Pings start only when the control plane has sent its first bytes.
	reader := bufio.NewReader(response.Body)
	if _, err := reader.Peek(1); err != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	link.reader = reader
	return link, nil
}

// oneConnListener accepts one connection that is already open.
type oneConnListener struct {
	conn net.Conn
	addr net.Addr
}

func (l *oneConnListener) Accept() (accepted net.Conn, err error) {
	if accepted, l.conn = l.conn, nil; accepted == nil {
		return nil, net.ErrClosed
	}
	return accepted, nil
}

func (l *oneConnListener) Close() error   { return nil }
func (l *oneConnListener) Addr() net.Addr { return l.addr }
