package sign

import (
	"bytes"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

const noMediaType = ""

func TestKeyPairNeedsItsPasswordAndIsNeverOverwritten(t *testing.T) {
	name := filepath.Join(t.TempDir(), "site")
	require.NoError(t, WriteKeyPair(name, []byte("pässword")))
	require.ErrorContains(t, WriteKeyPair(name, nil), "site.key already exists")
	private, err := os.ReadFile(name + ".key")
	require.NoError(t, err)
	public, err := os.ReadFile(name + ".pub")
	require.NoError(t, err)

	_, err = ParsePrivateKey(private, []byte("wrong"))
	require.EqualError(t, err, "cannot decrypt the key: incorrect password")
	_, err = ParsePrivateKey(public, nil)
	require.ErrorContains(t, err, "not a private key")
	signer, err := ParsePrivateKey(private, []byte("pässword"))
	require.NoError(t, err)

	img := &image.Image{Root: image.MemoryBlobs{}.Add(noMediaType, []byte("index"))}
	signatures, err := Signatures{}.Sign(signer, img)
	require.NoError(t, err)
	require.NoError(t, signatures.Verify(public, img.Root.Digest))
	require.ErrorContains(t, signatures.Verify(private, img.Root.Digest), "is a private key")

	signatures[0].Payload = append(signatures[0].Payload, ' ')
	require.ErrorContains(t, signatures.Verify(public, img.Root.Digest), "no signature of the image matches")
}

// The keys in testdata were written by yurtadm at commit 8719587, and by `cosign generate-key-pair`.
func TestKeysFromReleasedVersionAndCosignCanBeRead(t *testing.T) {
	for _, name := range []string{"released", "cosign"} {
		private, err := os.ReadFile("testdata/" + name + ".key")
		require.NoError(t, err)
		public, err := os.ReadFile("testdata/" + name + ".pub")
		require.NoError(t, err)
		// cosign 1 used a different PEM block type.
		for _, block := range []string{privateBlock, legacyBlock} {
			signer, err := ParsePrivateKey(bytes.ReplaceAll(private, []byte(privateBlock), []byte(block)), []byte("correct horse"))
			require.NoError(t, err, name)
			img := &image.Image{Root: image.MemoryBlobs{}.Add(noMediaType, []byte("index"))}
			signatures, err := Signatures{}.Sign(signer, img)
			require.NoError(t, err)
			require.NoError(t, signatures.Verify(public, img.Root.Digest), name)
		}
	}
}

func TestExcessiveScryptParametersAreRejected(t *testing.T) {
	private, _, err := generateKey(nil)
	require.NoError(t, err)
	block, _ := pem.Decode(private)
	block.Bytes = bytes.Replace(block.Bytes, []byte(`"N":65536`), []byte(`"N":1073741824`), 1)
	_, err = ParsePrivateKey(pem.EncodeToMemory(block), nil)
	require.ErrorContains(t, err, "parameters that cosign does not use")
}
