package releases

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestADownloadedReleaseIsNotRequestedAndNeedsNoSecondDownload(t *testing.T) {
	const noNodeYAML, attemptID = "", "a"
	h, first := newFakeHost(t, noNodeYAML)
	next := h.release(programs{"kubelet": "next"})
	require.NoError(t, h.Download(t.Context(), h.mirror, next))
	require.NoFileExists(t, h.path(release.WantedLink))
	require.Empty(t, h.restarts())
	h.requireRunning(first)

	h.mirror.URL = "offline"
	require.NoError(t, h.stage(next, attemptID))
	h.requireRunning(next)
}
