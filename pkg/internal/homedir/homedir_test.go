package homedir

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyLeadingTildeIsExpanded(t *testing.T) {
	t.Setenv("HOME", "/home/ops")
	for path, want := range map[string]string{"~": "/home/ops", "~/a b": "/home/ops/a b", "~bob/a": "~bob/a", "a/~/b": "a/~/b", "": ""} {
		got, err := Expand(path)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	t.Setenv("HOME", "")
	got, err := Expand("~/a")
	require.ErrorContains(t, err, `cannot expand "~/a"`)
	require.Equal(t, "~/a", got)
}
