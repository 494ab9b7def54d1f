package yurtadm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

func TestAPasswordFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for _, saved := range []string{"0 ü", "0 ü\n", "\ufeff0 ü\r\n", "\xff\xfe0\x00 \x00\xfc\x00\r\x00\n\x00"} {
		require.NoError(t, os.WriteFile(filepath.Join(home, "password"), []byte(saved), 0o600))
		var login clusterfile.SSH
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		bindSSH(flags, &login)
		require.NoError(t, flags.Parse([]string{"--ssh-password-file=~/password", "--ssh-config=~/config"}))
		require.Equal(t, clusterfile.SSH{Password: "0 ü", Config: filepath.Join(home, "config")}, login, "%q", saved)
	}
}

func TestUTF16WithoutABOMIsRejectedButStillDecryptsAnExistingBackup(t *testing.T) {
	const saved = "p\x00w\x00"
	file := filepath.Join(t.TempDir(), "passphrase")
	require.NoError(t, os.WriteFile(file, []byte(saved), 0o600))
	_, err := readSecret(file)
	require.ErrorContains(t, err, file+":1: ")
	require.ErrorContains(t, err, "save the file as UTF-8")
	passphrase, err := readStoredPassphrase(file)
	require.NoError(t, err)
	require.Equal(t, saved, passphrase)
}

func TestAMisspelledFlagGetsTheLikelyFix(t *testing.T) {
	_, err := run(t, "init", "--control-planes", "x")
	require.ErrorContains(t, err, "did you mean --control-plane?")
	_, err = run(t, "init", "--nothing-like-it")
	require.ErrorContains(t, err, "see yurtadm init --help")
}
