package apihosts

import (
	"context"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const fromKubelet = kubeletHeader + " (host network).\n127.0.0.1\tlocalhost\n127.0.1.1 cp1.lan CP1\n10.0.0.9 registry\n"

func addPod(t *testing.T, w *Writer, uid string) (read func() string) {
	require.NoError(t, os.MkdirAll(filepath.Join(w.PodsDir, uid, "containers", "kube-apiserver"), 0o700))
	path := filepath.Join(w.PodsDir, uid, "etc-hosts")
	require.NoError(t, os.WriteFile(path, []byte(fromKubelet), 0o600))
	// An open file sees what a bind mount sees.
	file, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return func() string {
		data := make([]byte, 4096)
		n, _ := file.ReadAt(data, 0)
		return string(data[:n])
	}
}

func TestOnlyNamesThatDNSLacksAreAddedToTheStaticPod(t *testing.T) {
	nodes := []string{"cp1", "shop", "login.example.com", "timeout", "a\n10.0.0.1 b"}
	answers := map[string]error{"shop": &net.DNSError{IsNotFound: true}, "timeout": context.DeadlineExceeded}
	w := &Writer{
		PodsDir: t.TempDir(), Name: "cp1", Address: netip.MustParseAddr("10.0.0.1"),
		Nodes:  func() []string { return slices.Clone(nodes) },
		Lookup: func(_ context.Context, name string) ([]string, error) { return nil, answers[name] },
	}
	// Only a static pod's UID has no dashes.
	staticPod, otherPod := addPod(t, w, "0a1b2c"), addPod(t, w, "0a1b-2c3d")
	// marker is the comment line above the added names. 192.0.2.1 is a placeholder address for every other node.
	const kept = kubeletHeader + " (host network).\n127.0.0.1\tlocalhost\n127.0.1.1 cp1.lan\n10.0.0.9 registry\n" + marker + "10.0.0.1 cp1\n192.0.2.1 shop\n"
	now := time.Now()
	for range 2 {
		require.NoError(t, w.sync(t.Context(), now))
		require.Equal(t, kept+"192.0.2.1 timeout\n", staticPod())
	}
	require.Equal(t, fromKubelet, otherPod())

	// One name gets an answer, and the resolver fails for one that had a record.
	answers["timeout"], answers["login.example.com"] = nil, context.DeadlineExceeded
	nodes = []string{"login.example.com", "timeout"}
	require.NoError(t, w.sync(t.Context(), now.Add(recheckDelayAfterAnswer)))
	require.Equal(t, kept, staticPod())

	restarted := addPod(t, w, "0a1b2c")
	require.NoError(t, w.sync(t.Context(), now.Add(recheckDelayAfterAnswer)))
	require.Equal(t, kept, restarted())
}
