package kube

import (
	"context"
	"net/http"
	"slices"
	"strings"
)

// WriteHook is called before a client sends a request that changes an object.
type WriteHook func(context.Context, *Client)

type writeHookKey struct{}

// WithWriteHook returns a context whose requests call hook, on any Client. A nil hook removes the current one.
func WithWriteHook(ctx context.Context, hook WriteHook) context.Context {
	return context.WithValue(ctx, writeHookKey{}, hook)
}

// writeHookTransport calls the WriteHook of a request's context.
type writeHookTransport struct {
	client *Client
	next   http.RoundTripper
}

func (t writeHookTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if hook, _ := req.Context().Value(writeHookKey{}).(WriteHook); hook != nil && changesObject(req) {
		hook(WithWriteHook(req.Context(), nil), t.client)
	}
	return t.next.RoundTrip(req)
}

// changesObject is false for reads, for dry runs, for the requests that store nothing, and for Leases, which are locks.
func changesObject(req *http.Request) bool {
	if req.Method == http.MethodGet || req.Method == http.MethodHead || req.URL.Query().Has("dryRun") {
		return false
	}
	// A server's URL may have a path of its own.
	inGroup := func(group string) bool { return strings.Contains(req.URL.Path, "/apis/"+group+"/") }
	if slices.ContainsFunc([]string{"authentication.k8s.io", "authorization.k8s.io", "coordination.k8s.io"}, inGroup) {
		return false
	}
	_, namespaced, _ := strings.Cut(req.URL.Path, "/api/v1/namespaces/")
	parts := strings.Split(namespaced, "/") // NAMESPACE/RESOURCE/NAME/SUBRESOURCE
	return len(parts) < 4 || (parts[3] != "token" && parts[3] != "proxy")
}
