package view

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
)

// newTestView returns a view of a fake API server that echoes the request.
func newTestView(t *testing.T) http.Handler {
	t.Helper()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.RequestURI)
		if r.URL.Query().Has("watch") {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
		_ = r.Header.Write(w)
	}))
	t.Cleanup(api.Close)
	return Handler(func() Upstream { return Upstream{"http", api.Listener.Addr().String(), api.Client().Transport} })
}

func TestOnlyReadsOfListedResourcesAreAllowed(t *testing.T) {
	view := newTestView(t)
	for request, want := range map[string]int{
		"GET /api/v1/services?limit=500":                                200,
		"GET /api/v1/namespaces":                                        200,
		"GET /api/v1/namespaces/shop/services/till":                     200,
		"GET /api/v1/nodes/a.example":                                   200,
		"GET /apis/discovery.k8s.io/v1/endpointslices":                  200,
		"GET /api/v1/namespaces/yurtadm-network-policy/configmaps":      200,
		"GET /api/v1/namespaces/yurtadm-network-policy/secrets":         403,
		"GET /apis/networking.k8s.io/v1/servicecidrs":                   200,
		"GET /api/v1/services?watch=true&sendInitialEvents=true":        400,
		"GET /api/v1/services?a=1;sendInitialEvents=true":               400,
		"DELETE /api/v1/nodes/a":                                        403,
		"POST /api/v1/namespaces":                                       403,
		"GET /api/v1/secrets":                                           403,
		"GET /api/v1/namespaces/shop/secrets":                           403,
		"GET /api/v1/nodes/a/proxy":                                     403,
		"GET /api/v1/nodes/a%2Fproxy":                                   403,
		"GET /api/v1/nodes/..":                                          403,
		"GET /api/v1/nodes/../secrets":                                  403,
		"GET /api/v1/namespaces/shop/services/till/proxy/":              403,
		"GET /apis/discovery.k8s.io/v1/endpointslices/../../../../logs": 403,
	} {
		method, target, _ := strings.Cut(request, " ")
		got := httptest.NewRecorder()
		view.ServeHTTP(got, httptest.NewRequest(method, target, nil))
		require.Equal(t, want, got.Code, request)
		require.Equal(t, want == 200, strings.HasPrefix(got.Body.String(), target+"\n"), request)
	}
}

func TestClientCannotImpersonateAnother(t *testing.T) {
	view := newTestView(t)
	for agent, want := range map[string]string{
		"kube-proxy/v1.36.8 (linux/amd64) kubernetes/abc": "kube-proxy/v1.36.8",
		"CoreDNS/1.14.7 git_commit:abc":                   "CoreDNS/1.14.7",
		"kubelet/v1.36.8":                                 "yurt-node",
		"":                                                "yurt-node",
	} {
		req := httptest.NewRequest(http.MethodGet, "/api/v1/nodes", nil)
		req.Header = http.Header{
			"User-Agent": {agent}, "Accept": {"application/json"}, "Accept-Encoding": {"identity"},
			"Authorization": {"Bearer x"}, "Impersonate-User": {"admin"}, "Connection": {"Upgrade"}, "Upgrade": {"websocket"},
		}
		got := httptest.NewRecorder()
		view.ServeHTTP(got, req)
		require.Equal(t, "/api/v1/nodes\nAccept: application/json\r\nAccept-Encoding: identity\r\nUser-Agent: "+want+"\r\n", got.Body.String())
	}
}

// CoreDNS's pod has a sidecar, the relay, that forwards a TCP port in the pod to the API view's socket on the host.
func TestASidecarRelaysWatchesAcrossRestartsOfTheView(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	require.NoError(t, os.WriteFile(socket, nil, 0o600), "a stale file from a killed yurt-node")
	portInPod, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go relay.ToSocket(t.Context(), portInPod, socket, nodetest.Log())
	for range 2 {
		listener, err := Listen(socket)
		require.NoError(t, err)
		server := &http.Server{Handler: newTestView(t)}
		go func() { _ = server.Serve(listener) }()

		resp, err := http.Get("http://" + portInPod.Addr().String() + "/api/v1/services?watch=true")
		require.NoError(t, err)
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, "/api/v1/services?watch=true\n", line)
		require.NoError(t, server.Close())
		_, err = io.ReadAll(resp.Body)
		require.Error(t, err)
		require.NoError(t, resp.Body.Close())
	}
}
