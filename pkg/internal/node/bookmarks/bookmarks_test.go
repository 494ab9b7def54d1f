package bookmarks

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// api responds with body, one byte at a time.
type api struct {
	body  string
	query url.Values
}

func (a *api) RoundTrip(req *http.Request) (*http.Response, error) {
	a.query = req.URL.Query()
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(a.body)))}, nil
}

// getsBookmarks watches through the transport, and checks that nothing else changes on the way.
func getsBookmarks(t *testing.T, transport *Transport, path, extraQuery string) bool {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://api"+path+"?watch=true&allowWatchBookmarks=true&labelSelector=a+in+(b)"+extraQuery, nil)
	require.NoError(t, err)
	resp, err := transport.RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	server := transport.Next.(*api)
	require.Equal(t, server.body, string(body))
	require.Equal(t, "a in (b)", server.query.Get("labelSelector"))
	require.True(t, req.URL.Query().Has(bookmarksParameter), "the caller's request was changed")
	return server.query.Has(bookmarksParameter)
}

func TestOnlyPodsNodesAndStreamingListsGetBookmarksAtFirst(t *testing.T) {
	transport := &Transport{Next: &api{}}
	require.False(t, getsBookmarks(t, transport, "/api/v1/services", ""))
	require.True(t, getsBookmarks(t, transport, "/api/v1/services", "&sendInitialEvents=true"))
	require.True(t, getsBookmarks(t, transport, "/api/v1/namespaces/kube-system/pods", ""))
	require.True(t, getsBookmarks(t, transport, "/api/v1/nodes", ""))
}

func TestResourceGetsBookmarksForADayAfterAWatchCouldNotResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &api{body: `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure",` +
			`"message":"too old resource version: 5 (900)","reason":"Expired","code":410}}`}
		transport := &Transport{Next: server}
		require.False(t, getsBookmarks(t, transport, "/api/v1/namespaces/a/configmaps", ""))

		server.body = `{"type":"ADDED","object":{"data":{"log":"` + strings.Repeat("x", expiredMessageSearchBytes) + expiredMessage + `"}}}`
		require.True(t, getsBookmarks(t, transport, "/api/v1/namespaces/b/configmaps", ""))
		for range 2 {
			require.False(t, getsBookmarks(t, transport, "/api/v1/secrets", ""))
		}

		time.Sleep(keepBookmarksFor)
		require.False(t, getsBookmarks(t, transport, "/api/v1/namespaces/a/configmaps", ""))
	})
}
