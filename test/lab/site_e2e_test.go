//go:build linux && e2e

package lab

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const bulkSize = 500_000

// serve starts an HTTP server on a host. It responds with its port and the client's address, or at /bulk with
// bulkSize bytes.
func serve(t *testing.T, h *Host, port int) {
	t.Helper()
	pid, err := h.pid()
	require.NoError(t, err)
	var listener net.Listener
	require.NoError(t, networkNamespaceOf(pid).do(func() (err error) {
		listener, err = net.Listen("tcp4", fmt.Sprintf("%s:%d", h.Address, port))
		return err
	}))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/bulk" {
			_, _ = w.Write(make([]byte, bulkSize))
			return
		}
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprintf(w, "%d from %s", port, peer)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

func TestSitesAreBehindNAT(t *testing.T) {
	l := newLab(t, "selftest-sites", "cp")
	// Forward gives a site access to these two ports: the API server's and the image store's.
	serve(t, l.Host("cp"), 6443)
	serve(t, l.Host("cp"), 7447)
	east, err := l.AddSite(t.Context(), SiteOptions{Name: "east", Rate: 4_000_000})
	require.NoError(t, err)
	west, err := l.AddSite(t.Context(), SiteOptions{Name: "west"})
	require.NoError(t, err)
	require.NoError(t, east.AddHosts(t.Context(), "e1", "e2"))
	require.NoError(t, west.AddHosts(t.Context(), "w1"))
	require.ErrorContains(t, west.AddHosts(t.Context(), "e1"), "already")
	e1, w1 := l.Host("e1"), l.Host("w1")
	require.Equal(t, []string{"192.168.7.11", "192.168.7.11"}, []string{e1.Address, w1.Address})
	// curl's exit status is 7 for a rejected connection, and 28 for a timeout.
	get := func(h *Host, address string) string {
		return run(t, h, "curl -s -m 1 http://"+address+" || echo status $?")
	}

	address, err := east.Forward(l.Host("cp"))
	require.NoError(t, err)
	// The site's router forwards the ports at 203.0.113.1. Outside the site, it is 10.77.0.2, and cp is 10.77.0.11.
	require.Equal(t, "203.0.113.1:16443", address)
	require.Equal(t, "6443 from 10.77.0.2", get(e1, address))
	require.Equal(t, "7447 from 10.77.0.2", get(e1, "203.0.113.1:17447"))
	require.Equal(t, "status 7", get(e1, "10.77.0.11:6443"))
	require.Equal(t, "status 7", get(w1, address))
	serve(t, l.Host("e2"), 80)
	run(t, l.Host("cp"), "ip route add 192.168.7.0/24 via 10.77.0.2")
	require.Equal(t, "status 28", get(l.Host("cp"), "192.168.7.12"))

	require.NoError(t, east.Disconnect())
	require.Equal(t, "status 28", get(e1, address))
	require.Equal(t, "80 from 192.168.7.11", get(e1, "192.168.7.12"))
	require.NoError(t, east.Reconnect())

	var speed float64
	_, err = fmt.Sscan(run(t, e1, "curl -sf -o /dev/null -w '%{speed_download}' http://"+address+"/bulk"), &speed)
	require.NoError(t, err)
	require.Less(t, speed*8, 4_200_000.0)
	const unlimitedRate = 0
	setLossPercent := func(loss float64) { require.NoError(t, east.SetLink(unlimitedRate, loss)) }
	setLossPercent(100)
	require.Equal(t, "status 28", get(e1, address))
	setLossPercent(2)
	run(t, e1, "curl -sf -o /dev/null http://"+address+"/bulk")
	in, out, err := east.Traffic()
	require.NoError(t, err)
	require.InDelta(t, 2.2*bulkSize, in, 0.2*bulkSize)
	require.Positive(t, out)
	require.Less(t, out, in/5)
	setLossPercent(0)

	program := filepath.Join(t.TempDir(), "program")
	require.NoError(t, os.WriteFile(program, []byte("#!/bin/sh\necho hello"), 0o755))
	require.NoError(t, e1.Put(program, "/var/new/it's here"))
	require.Equal(t, "hello", run(t, e1, `"/var/new/it's here"`))
	require.NoError(t, e1.Reinstall(t.Context()))
	require.Equal(t, "e1", run(t, e1, "test ! -e /var/new; hostname"))
	require.Equal(t, "6443 from 10.77.0.2", get(e1, address))

	require.NoError(t, os.Remove(l.path("lab.json")))
	require.NoError(t, Remove(l.Name))
	require.NoDirExists(t, l.dir)
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	require.NotContains(t, string(mounts), l.dir)
}
