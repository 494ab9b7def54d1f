package clusterfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInvalidBackupSettingsReportTheirLine(t *testing.T) {
	const head = "apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nspec:\n  backup:\n    "
	for field, want := range map[string]string{
		"schedule: nightly": "neither an interval", "keep: 0": "from 1 to 1000", "recipients: AGE-SECRET-KEY-1ABC": "not an age public key",
	} {
		_, _, err := Parse("Clusterfile", []byte(head+field+"\n"), "/")
		require.ErrorContains(t, err, "Clusterfile:5: ")
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "SECRET")
	}
}
