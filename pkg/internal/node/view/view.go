// Package view shows system daemons the part of the API that they read. It asks as the node, so
// they need no service account token, which could not be renewed while the link is down.
package view

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
)

const (
	name       = `/[a-z0-9]([a-z0-9.-]*[a-z0-9])?`
	one        = `(` + name + `)?`
	namespaced = `/namespaces` + name

	shownPaths = `^(` +
		`/api/v1/(services|nodes` + one + `|namespaces` + one + `)` +
		`|/api/v1` + namespaced + `/services` + one +
		`|/apis/discovery\.k8s\.io/v1(/endpointslices|` + namespaced + `/endpointslices` + one + `)` +
		`|/apis/networking\.k8s\.io/v1/servicecidrs` + one +
		`)$`

	// yurthub keeps a cache for each program, and a caller must not reach the kubelet's.
	keptAgents = `^(kube-proxy|CoreDNS)/[\w.+-]+`
)

// Upstream is a way to the API as the node.
type Upstream struct {
	// Scheme and Host are those of a URL.
	Scheme, Host string
	Transport    http.RoundTripper
}

// Handler serves the view from whichever upstream is current.
func Handler(current func() Upstream) http.Handler {
	shown, kept := regexp.MustCompile(shownPaths), regexp.MustCompile(keptAgents)
	// A broken watch is routine, and its client reports it.
	quiet := log.New(io.Discard, "", 0)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query, err := url.ParseQuery(r.URL.RawQuery)
		switch {
		case r.Method != http.MethodGet || !shown.MatchString(r.URL.EscapedPath()):
			refuse(w, http.StatusForbidden, "Forbidden", "yurt-node lets you only read services, endpointslices, namespaces, nodes and servicecidrs here")
			return
		case err != nil || r.ContentLength != 0:
			refuse(w, http.StatusBadRequest, "BadRequest", "send a well-formed query and no body")
			return
		case query.Has("sendInitialEvents"):
			refuse(w, http.StatusBadRequest, "BadRequest", "list and then watch: a streamed list would not be cached for when the link is down")
			return
		}
		upstream := current()
		(&httputil.ReverseProxy{
			Transport:     upstream.Transport,
			FlushInterval: -1,
			ErrorLog:      quiet,
			// Only what was checked above goes on: no credentials, impersonation or upgrade.
			Rewrite: func(p *httputil.ProxyRequest) {
				p.Out.URL = &url.URL{Scheme: upstream.Scheme, Host: upstream.Host, Path: r.URL.Path, RawQuery: query.Encode()}
				p.Out.Host = ""
				p.Out.Header = http.Header{"User-Agent": {"yurt-node"}, "Accept": r.Header["Accept"], "Accept-Encoding": r.Header["Accept-Encoding"]}
				if agent := kept.FindString(r.UserAgent()); agent != "" {
					p.Out.Header.Set("User-Agent", agent)
				}
			},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				refuse(w, http.StatusServiceUnavailable, "ServiceUnavailable", "yurt-node cannot reach the API: "+err.Error())
			},
		}).ServeHTTP(w, r)
	})
}

func refuse(w http.ResponseWriter, code int, reason, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Status     string `json:"status"`
		Code       int    `json:"code"`
		Reason     string `json:"reason"`
		Message    string `json:"message"`
	}{"v1", "Status", "Failure", code, reason, message})
}
