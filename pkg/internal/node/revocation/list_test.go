package revocation

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestNodeStaysRevokedWhileRestoredAPIHasOlderList(t *testing.T) {
	list := &List{File: filepath.Join(t.TempDir(), "removed.json")}
	const noAllowedCertificates = ""
	before, err := Marshal(nodeconfig.RevokedNodes{"stolen": noAllowedCertificates})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(list.File+preRestoreSuffix, before, 0o600))
	require.NoError(t, list.Apply(watch.ConfigMap{}))
	require.ErrorContains(t, list.check("stolen", "id"), "was removed")
	require.NoError(t, list.check("other", "id"))
}
