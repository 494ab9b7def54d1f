//go:build linux

package kwok

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnAuditMayStartAtAnyByteOfAWrite(t *testing.T) {
	const log = `{"verb":"create"}` + "\n" + `{"verb":"patch"}` + "\n" + `{"verb":"delete"}` + "\n"
	all := []Request{{Verb: "create"}, {Verb: "patch"}, {Verb: "delete"}}
	cluster := &Cluster{Dir: t.TempDir()}
	write := func(text string) {
		require.NoError(t, os.WriteFile(filepath.Join(cluster.Dir, auditLog), []byte(text), 0o600))
	}
	for cut := range len(log) {
		write(log[:cut])
		audit, err := cluster.Audit()
		require.NoError(t, err)
		early, err := audit.Next()
		require.NoError(t, err)

		write(log)
		late, err := audit.Next()
		require.NoError(t, err, "after %q", log[:cut])
		require.Equal(t, all[strings.Count(log[:cut], "\n"):], slices.Concat(early, late), "after %q", log[:cut])
	}
}
