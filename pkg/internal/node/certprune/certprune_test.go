package certprune

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCurrentCertificateStaysEvenIfItsNameIsOldest(t *testing.T) {
	dir := t.TempDir()
	file := func(name, year string) string { return filepath.Join(dir, name+"-"+year+"-01-01-00-00-00.pem") }
	for _, year := range []string{"1970", "2024", "2025", "2026"} {
		require.NoError(t, os.WriteFile(file("client", year), []byte("pem"), 0o600))
		require.NoError(t, os.WriteFile(file("dangling", year), []byte("pem"), 0o600))
	}
	require.NoError(t, os.Symlink(file("client", "1970"), filepath.Join(dir, "client-current.pem")))
	require.NoError(t, os.Symlink("missing", filepath.Join(dir, "dangling-current.pem")))

	// The newest two files stay too. A call removes only what the previous call has found outdated.
	outdated, err := prune([]string{dir}, nil)
	require.NoError(t, err)
	require.Equal(t, []string{file("client", "2024")}, outdated)
	require.FileExists(t, outdated[0])
	_, err = prune([]string{dir}, outdated)
	require.NoError(t, err)
	require.NoFileExists(t, outdated[0])
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 9)
}
