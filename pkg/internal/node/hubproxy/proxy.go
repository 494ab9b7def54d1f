package hubproxy

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/node/services"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
)

type proxy struct {
	forward http.Handler
	scope   func(context.Context) services.Scope

	mu sync.Mutex
	// listedWith has the selector of the last list, by path.
	listedWith map[string]string
}

// New returns a handler that forwards every request to the API. scope returns the label selector of the
// Services that the node needs, and a channel that is closed when that selector changes.
func New(api view.Upstream, scope func(context.Context) services.Scope) http.Handler {
	return &proxy{scope: scope, listedWith: map[string]string{}, forward: &httputil.ReverseProxy{
		Transport:     api.Transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // yurthub reports an interrupted watch.
		Rewrite:       func(p *httputil.ProxyRequest) { p.SetURL(&url.URL{Scheme: api.Scheme, Host: api.Host}) },
		// yurthub responds from its cache after a network error, but passes an HTTP error on.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}}
}

// ServeHTTP implements http.Handler.
func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet || r.URL.Path != services.ServicesPath && r.URL.Path != services.EndpointSlicesPath {
		p.forward.ServeHTTP(w, r)
		return
	}
	scope, query := p.scope(r.Context()), r.URL.Query()
	if isWatch, _ := strconv.ParseBool(query.Get("watch")); !p.continuesList(r.URL.Path, scope.Selector, isWatch) {
		view.WriteStatus(w, http.StatusGone, "Expired", "the node's site may have changed: list again")
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		select {
		case <-scope.Ended:
			cancel()
		case <-ctx.Done():
		}
	}()
	if r = r.Clone(ctx); scope.Selector != "" {
		query.Set("labelSelector", strings.TrimPrefix(query.Get("labelSelector")+","+scope.Selector, ","))
		r.URL.RawQuery = query.Encode()
	}
	p.forward.ServeHTTP(w, r)
}

// continuesList records a list, or reports whether a watch has the selector of the list before it.
func (p *proxy) continuesList(path, selector string, isWatch bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !isWatch {
		p.listedWith[path] = selector
	}
	return p.listedWith[path] == selector
}
