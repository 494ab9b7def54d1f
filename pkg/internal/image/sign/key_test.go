package sign

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func TestAKeyPairSignsOnlyWithItsPasswordAndIsNeverReplaced(t *testing.T) {
	name := filepath.Join(t.TempDir(), "site")
	require.NoError(t, WriteKeyPair(name, []byte("pässword")))
	require.ErrorContains(t, WriteKeyPair(name, nil), "site.key exists")
	private, err := os.ReadFile(name + ".key")
	require.NoError(t, err)
	public, err := os.ReadFile(name + ".pub")
	require.NoError(t, err)

	_, err = ParsePrivateKey(private, []byte("wrong"))
	require.EqualError(t, err, "the password does not open the key")
	_, err = ParsePrivateKey(public, nil)
	require.ErrorContains(t, err, "not a private key")
	signer, err := ParsePrivateKey(private, []byte("pässword"))
	require.NoError(t, err)

	img := &image.Image{Root: image.Memory{}.Add("", []byte("index"))}
	signatures, err := Signatures{}.Sign(signer, img)
	require.NoError(t, err)
	require.NoError(t, signatures.Verify(public, img.Root.Digest))
	require.ErrorContains(t, signatures.Verify(private, img.Root.Digest), "is a private key")

	signatures[0].Payload = append(signatures[0].Payload, ' ')
	require.ErrorContains(t, signatures.Verify(public, img.Root.Digest), "no signature of the image matches")
}
