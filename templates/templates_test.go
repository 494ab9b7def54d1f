package templates

import (
	"io/fs"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryUnitHasConstantAndRenders(t *testing.T) {
	embedded := []string{"systemd/environment.conf"}
	for _, name := range []UnitName{
		ContainerdService, KonnectivityAgentService, KonnectivityServerService, KubeletService,
		MaintenanceService, SwitchPath, SwitchService, YurtNodeService, YurthubService,
	} {
		text, err := Unit{File: name, Name: "node1", Pool: "north"}.Render()
		require.NoError(t, err)
		require.True(t, strings.HasPrefix(string(text), "[Unit]\n"), name)
		embedded = append(embedded, path.Join("systemd", string(name)))
	}
	all, err := fs.Glob(files, "systemd/*")
	require.NoError(t, err)
	require.ElementsMatch(t, all, embedded)
}
