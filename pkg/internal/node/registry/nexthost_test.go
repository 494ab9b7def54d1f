package registry

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The next host is the registry that containerd would try after the mirror. UpstreamRegistry stands for the one in the
// image's name, which containerd passes as ns.
func TestMissingImageIsRedirectedToTheNextHost(t *testing.T) {
	blob := "/v2/web/blobs/sha256:" + strings.Repeat("a", 64)
	for _, test := range []struct{ method, path, next, want string }{
		{http.MethodHead, "/v2/a/web/manifests/1?ns=example.com:5000", UpstreamRegistry, "https://example.com:5000/v2/a/web/manifests/1"},
		{http.MethodGet, "/v2/library/web/manifests/1?ns=docker.io", UpstreamRegistry, "https://registry-1.docker.io/v2/library/web/manifests/1"},
		{http.MethodHead, "/v2/web/manifests/1?ns=docker.io", "http://cache.example/hub/v2", "http://cache.example/hub/v2/web/manifests/1?ns=docker.io"},
		{http.MethodHead, blob + "?ns=example.com", UpstreamRegistry, "https://example.com" + blob},
		{http.MethodGet, blob + "?ns=example.com", UpstreamRegistry, ""},
		{http.MethodHead, "/v2/web/manifests/1?ns=example.com", "", ""},
		{http.MethodHead, "/v2/web/manifests/1?ns=localhost:5000", UpstreamRegistry, ""},
	} {
		request, response := httptest.NewRequest(test.method, test.path, nil), httptest.NewRecorder()
		request.Header.Set(NextHostHeader, test.next)
		Handler(slog.New(slog.DiscardHandler)).ServeHTTP(response, request)
		require.Equal(t, test.want, response.Header().Get("Location"), test)
		require.Equal(t, test.want == "", response.Code == http.StatusNotFound, test)
	}
}
