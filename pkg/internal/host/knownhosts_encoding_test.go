package host

import (
	"crypto/ed25519"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"
)

func TestTheEncodingOfKnownHostsNeverHidesAKey(t *testing.T) {
	key, err := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	require.NoError(t, err)
	line := "edge1 " + string(ssh.MarshalAuthorizedKey(key))
	utf16 := func(bom unicode.BOMPolicy) string {
		text, err := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(line)
		require.NoError(t, err)
		return text
	}
	path := filepath.Join(t.TempDir(), "known_hosts")
	for _, saved := range []string{"\ufeff" + line, "# caf\xe9\n\x00\x00\n" + line, utf16(unicode.UseBOM)} {
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		found, err := new(knownHosts).lookup("edge1", []string{path})
		require.NoError(t, err)
		require.Len(t, found, 1, "%q", saved)
	}
	const hashHostName = false
	require.ErrorContains(t, new(knownHosts).add(path, "edge2", key, hashHostName), "save the file as UTF-8")

	require.NoError(t, os.WriteFile(path, []byte(utf16(unicode.IgnoreBOM)), 0o600))
	_, err = new(knownHosts).lookup("edge1", []string{path})
	require.ErrorContains(t, err, "save the file as UTF-8")
}
