package nodetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// FakeSystemdPath returns a directory to use as the only one in PATH, so that no test reaches the real systemd. It has a
// few basic tools, a journalctl that prints its arguments, and a systemd-run that runs a scope's command, and writes
// any other command to the file boot-id in that directory. With that as the boot ID file, a reboot changes the ID.
func FakeSystemdPath(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, tool := range []string{"sh", "cat", "cut", "head", "printenv", "printf", "setsid", "sleep", "stty", "true"} {
		path, err := exec.LookPath(tool)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(dir, tool)))
	}
	for name, script := range map[string]string{
		"journalctl":  `echo "journal $*"; case "$*" in *--follow*) sleep 60;; esac`,
		"systemd-run": `[ "$1" = --scope ] || { echo "$*" >"${0%/*}/boot-id"; exit; }; while [ "$1" != -- ]; do shift; done; shift; exec "$@"`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	return dir
}
