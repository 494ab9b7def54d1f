package releases

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestRejectedReleasesAndAbandonedDownloadsDoNotAccumulate(t *testing.T) {
	const noNodeYAML, attemptID = "", "a"
	h, first := newFakeHost(t, noNodeYAML)
	abandoned := h.path(release.Dir, "downloads", "abandoned")
	require.NoError(t, os.MkdirAll(h.path(release.Dir, "downloads"), 0o755))
	require.NoError(t, os.WriteFile(abandoned, []byte("x"), 0o600))
	for i := range 4 {
		crashing := h.release(programs{"kubelet": "exits", "containerd": fmt.Sprint("bad", i)})
		require.ErrorContains(t, h.stage(crashing, attemptID), "rejected")
	}
	entries, err := os.ReadDir(h.path(releasesDir))
	require.NoError(t, err)
	require.Len(t, entries, 3, "the good release and two rejected ones")
	require.NoFileExists(t, abandoned)
	h.requireRunning(first)

	resumable := h.path(release.Dir, "downloads", first.Files[0].Blob.Digest.Hex)
	require.NoError(t, os.WriteFile(resumable, []byte("x"), 0o600))
	fetch.RemovePartialDownloads(h.path(release.Dir), first.Files...)
	require.FileExists(t, resumable)
}
