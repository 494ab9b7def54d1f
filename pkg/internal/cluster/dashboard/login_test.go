package dashboard

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

const ownOrigin = "http://127.0.0.1:8001"

// newTestServer serves a snapshot, and has no cluster.
func newTestServer(current *snapshot, options Options) *server {
	s := &server{monitor: newMonitor(nil, options), logins: newLogins(func(string) {})}
	s.monitor.publish(current)
	return s
}

func send(s *server, method, url, origin, secret string, body io.Reader) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, url, body), httptest.NewRecorder()
	request.Header.Set("Origin", origin)
	request.Header.Set("Authorization", "Bearer "+secret)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	s.routes().ServeHTTP(response, request)
	return response
}

func TestOnlyLoopbackIsListenedOn(t *testing.T) {
	for _, address := range []string{":8001", "0.0.0.0:8001", "[::]:8001", "192.0.2.1:8001", "example.com:8001"} {
		_, err := Listen(address)
		require.ErrorContains(t, err, "only on loopback", address)
	}
	_, err := Listen("8001")
	require.ErrorContains(t, err, "HOST:PORT")
	listener, err := Listen("127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	_, err = Listen(listener.Addr().String())
	require.ErrorContains(t, err, "choose another port")
}

// A login exchanges a one-time token for the key that the browser then sends, and announces the next token.
func TestATokenLogsInOnce(t *testing.T) {
	s := newTestServer(newSampleCluster().snapshot(), Options{})
	var next string
	s.logins.announce = func(token string) { next = token }
	logIn := func(token string) *httptest.ResponseRecorder {
		return send(s, http.MethodPost, ownOrigin+"/login", ownOrigin, token, nil)
	}
	first := s.logins.token
	require.Equal(t, http.StatusUnauthorized, logIn("").Code)
	require.Equal(t, http.StatusUnauthorized, send(s, http.MethodGet, ownOrigin+"/view/", "", first, nil).Code)
	key := logIn(first).Body.String()
	require.Equal(t, http.StatusOK, send(s, http.MethodGet, ownOrigin+"/view/", "", key, nil).Code)
	require.Equal(t, http.StatusUnauthorized, logIn(first).Code)
	require.Equal(t, http.StatusOK, logIn(next).Code)
}

func TestRequestsNeedTheKeyAndTheRightHostAndOrigin(t *testing.T) {
	s := newTestServer(newSampleCluster().snapshot(), Options{})
	key := s.logins.browserKey
	for _, test := range []struct {
		method, url, origin, key string
		want                     int
	}{
		{http.MethodGet, ownOrigin + "/pools/oslo", "", "", http.StatusOK},
		{http.MethodGet, ownOrigin + "/static/app.js", ownOrigin, "", http.StatusOK},
		{http.MethodGet, "http://localhost:9000/view/", "", key, http.StatusOK},
		{http.MethodGet, "http://[::1]:9000/view/", "", key, http.StatusOK},
		{http.MethodGet, ownOrigin + "/view/history", "", "", http.StatusUnauthorized},
		{http.MethodPost, ownOrigin + "/actions", ownOrigin, "", http.StatusUnauthorized},
		{http.MethodGet, "http://example.com:8001/view/", "http://example.com:8001", key, http.StatusForbidden},
		{http.MethodGet, ownOrigin + "/view/", "http://127.0.0.1:9000", key, http.StatusForbidden},
		{http.MethodPost, ownOrigin + "/actions", "null", key, http.StatusForbidden},
		{http.MethodPost, ownOrigin + "/actions", "", key, http.StatusForbidden},
	} {
		response := send(s, test.method, test.url, test.origin, test.key, nil)
		require.Equal(t, test.want, response.Code, "%+v", test)
		require.Contains(t, response.Header().Get("Content-Security-Policy"), "default-src 'none'")
	}
}
