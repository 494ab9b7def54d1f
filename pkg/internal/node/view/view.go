// Package view is a read-only proxy for the Kubernetes API resources that system daemons need. It
// authenticates as the node, so they need no service account token, which could not be renewed offline.
package view

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	nameSegment  = `/[a-z0-9]([a-z0-9.-]*[a-z0-9])?`
	optionalName = `(` + nameSegment + `)?`
	namespaced   = `/namespaces` + nameSegment

	allowedPaths = `^(` +
		`/api/v1/(services|nodes` + optionalName + `|namespaces` + optionalName + `)` +
		`|/api/v1` + namespaced + `/services` + optionalName +
		`|/apis/discovery\.k8s\.io/v1(/endpointslices|` + namespaced + `/endpointslices` + optionalName + `)` +
		`|/apis/networking\.k8s\.io/v1/servicecidrs` + optionalName +
		`|/api/v1/namespaces/` + nodeconfig.PolicyNamespace + `/configmaps` +
		`)$`

	// yurthub keeps a cache for each user agent, and a client must not get access to the kubelet's.
	allowedUserAgents = `^(kube-proxy|CoreDNS)/[\w.+-]+`
)

// Upstream is a connection to the Kubernetes API that authenticates as the node.
type Upstream struct {
	// Scheme and Host are those of a URL.
	Scheme, Host string
	Transport    http.RoundTripper
}

// Handler serves the view from the upstream that current returns.
func Handler(current func() Upstream) http.Handler {
	pathRegexp, userAgentRegexp := regexp.MustCompile(allowedPaths), regexp.MustCompile(allowedUserAgents)
	// An interrupted watch is normal, and its client reports it.
	quiet := log.New(io.Discard, "", 0)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query, err := url.ParseQuery(r.URL.RawQuery)
		switch {
		case r.Method != http.MethodGet || !pathRegexp.MatchString(r.URL.EscapedPath()):
			WriteStatus(w, http.StatusForbidden, "Forbidden", "this yurt-node endpoint only allows reading services, endpointslices, namespaces, nodes, servicecidrs and the sites' NetworkPolicy rules")
			return
		case err != nil || r.ContentLength != 0:
			WriteStatus(w, http.StatusBadRequest, "BadRequest", "the request must have a valid query and no body")
			return
		case query.Has("sendInitialEvents"):
			WriteStatus(w, http.StatusBadRequest, "BadRequest", "sendInitialEvents is not supported, because a streamed list is not cached for offline use: list and then watch")
			return
		}
		upstream := current()
		(&httputil.ReverseProxy{
			Transport:     upstream.Transport,
			FlushInterval: -1,
			ErrorLog:      quiet,
			// Forward only what was checked above: no credentials, impersonation or upgrade headers.
			Rewrite: func(p *httputil.ProxyRequest) {
				p.Out.URL = &url.URL{Scheme: upstream.Scheme, Host: upstream.Host, Path: r.URL.Path, RawQuery: query.Encode()}
				p.Out.Host = ""
				p.Out.Header = http.Header{"User-Agent": {"yurt-node"}, "Accept": r.Header["Accept"], "Accept-Encoding": r.Header["Accept-Encoding"]}
				if agent := userAgentRegexp.FindString(r.UserAgent()); agent != "" {
					p.Out.Header.Set("User-Agent", agent)
				}
			},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				WriteStatus(w, http.StatusServiceUnavailable, "ServiceUnavailable", "yurt-node cannot reach the Kubernetes API: "+err.Error())
			},
		}).ServeHTTP(w, r)
	})
}

// WriteStatus responds with an error, as the API server would.
func WriteStatus(w http.ResponseWriter, code int, reason, message string) {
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
