package provision

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
)

func TestCurlInstallsOnlyTheRightFileFromAPeer(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	ca, dir := nodetest.NewCA(t), filepath.Join(t.TempDir(), "bin")
	peer, _ := ca.Serve("127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, isNode := trust.NodeName(trust.PeerCertificate(r)); isNode {
			_, _ = io.WriteString(w, r.URL.Path)
		}
	}))
	file := host.NewFile(filepath.Join(dir, "yurt-node"), 0o755, []byte("/good"))
	copyFrom := func(path string) error {
		return host.Local().Run(t.Context(), curlFromPeer("https://"+peer.String()+path, ca.ClientCertFile(time.Hour, "system:node:a", "system:nodes"), file))
	}
	require.Error(t, copyFrom("/evil"))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)

	require.NoError(t, copyFrom("/good"))
	differing, err := host.DiffFiles(t.Context(), host.Local(), []host.File{file})
	require.NoError(t, err)
	require.Empty(t, differing)
}
