package hostdns

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// testQuery asks for the address of "a.", with recursion. Its message ID is the two bytes "id".
const testQuery = "id\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x00\x00\x01\x00\x01"

// newKubelet writes files, in whose text DIR stands for their directory.
func newKubelet(t *testing.T, files map[string]string) KubeletConfigPaths {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(dir+"/conf.d", 0o755))
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(text, "DIR", dir)), 0o644))
	}
	return KubeletConfigPaths{ConfigFile: dir + "/config.yaml", DropInDir: dir + "/conf.d", DefaultResolvConf: dir + "/resolv.conf"}
}

func TestResolversComeFromTheFileThatTheKubeletUses(t *testing.T) {
	for name, test := range map[string]struct{ config, dropIn, want, wantErr string }{
		"default":             {want: "[127.0.0.1 ::1 127.0.0.3]"},
		"user's file":         {config: "resolvConf: DIR/other", dropIn: "failCgroupV1: false", want: "[127.0.0.9]"},
		"drop-in":             {config: "resolvConf: DIR/missing", dropIn: "resolvConf: DIR/other", want: "[127.0.0.9]"},
		"no file at the join": {dropIn: `resolvConf: ""`, want: "[127.0.0.1 ::1 127.0.0.3]"}, // The file is resolv.conf.
		"disabled by a user":  {config: `resolvConf: ""`, wantErr: "resolvConf is empty"},
		"no resolver":         {config: "resolvConf: DIR/empty", wantErr: "empty has no nameserver"},
		"invalid":             {dropIn: "[", wantErr: "10-yurtadm.conf: "},
	} {
		t.Run(name, func(t *testing.T) {
			resolvers, err := newKubelet(t, map[string]string{
				"resolv.conf": "#nameserver 127.0.0.8\nnameserver\nnameserver x\nnameserver 127.0.0.1 # first\r\nnameserver\t::1\nnameserver 127.0.0.3\nnameserver 127.0.0.4",
				"other":       "nameserver 127.0.0.9", "empty": "search lan",
				"config.yaml": test.config, "conf.d/10-yurtadm.conf": test.dropIn,
			}).resolvers()
			if test.wantErr != "" {
				require.ErrorContains(t, err, test.wantErr)
				return
			}
			require.NoError(t, err)
			require.Equal(t, test.want, fmt.Sprint(resolvers))
		})
	}
}

// listenUDP sends the replies to each datagram.
func listenUDP(t *testing.T, address string, replies ...string) uint16 {
	t.Helper()
	conn, err := net.ListenPacket("udp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for {
			_, client, err := conn.ReadFrom(make([]byte, 512))
			if err != nil {
				return
			}
			for _, reply := range replies {
				_, _ = conn.WriteTo([]byte(reply), client)
			}
		}
	}()
	return netip.MustParseAddrPort(conn.LocalAddr().String()).Port()
}

func TestAnUnresponsiveResolverAndAResponseWithAnotherIDAreIgnored(t *testing.T) {
	port := listenUDP(t, "127.0.0.2:0")
	listenUDP(t, fmt.Sprint("127.0.0.3:", port), "xx of another query", "id response")
	f := &Forwarder{Port: port, KubeletConfig: newKubelet(t, map[string]string{"resolv.conf": "nameserver 127.0.0.2\nnameserver 127.0.0.3"})}
	response, err := f.forward(t.Context(), "udp", []byte(testQuery), nil)
	require.NoError(t, err)
	require.Equal(t, "id response", string(response))
}

func TestAResolverThatCoreDNSHasTriedIsSkipped(t *testing.T) {
	port := listenUDP(t, "127.0.0.2:0", "id response")
	f := &Forwarder{Port: port, KubeletConfig: newKubelet(t, map[string]string{"resolv.conf": "nameserver 127.0.0.2"})}
	_, err := f.forward(t.Context(), "udp", []byte(testQuery), []string{"127.0.0.2"})
	require.ErrorContains(t, err, "the host has no others")
}

func TestAnInvalidRequestIsRejected(t *testing.T) {
	for _, test := range []struct{ network, body string }{{"udp", "short"}, {"unix", testQuery}, {"tcp", strings.Repeat("x", maxMessageSize+1)}} {
		recorder := httptest.NewRecorder()
		(&Forwarder{}).ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/?network="+test.network, strings.NewReader(test.body)))
		require.Equal(t, http.StatusBadRequest, recorder.Code, test.network)
	}
}

func TestAHostWithoutAForwarderGivesSERVFAIL(t *testing.T) {
	proxy := NewProxy(filepath.Join(t.TempDir(), "missing"), slog.New(slog.DiscardHandler))
	require.Equal(t, "id\x81\x82"+testQuery[4:], string(proxy.resolve(t.Context(), "udp", []byte(testQuery), nil)))
}
