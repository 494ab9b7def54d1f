package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"filippo.io/age"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

const layer = "the bytes of a layer"

func sample(snapshot []byte) Source {
	keys, store := &pki.ClusterKeys{}, image.MemoryBlobs{}
	for _, file := range keys.Files() {
		*file.Data = []byte("secret of " + file.Path)
	}
	blob := store.Add("layer", []byte(layer))
	return Source{
		Contents: Contents{
			Info:   Info{Cluster: "shops", Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Kubernetes: "v1.36.8", Etcd: "3.6.17"},
			Record: map[string][]byte{"Clusterfile": []byte("kind: Cluster"), "../odd": {0, 255}}, PKI: keys, ImageStoreIndex: []byte("{}"),
		},
		Snapshot: func(w io.Writer) error {
			_, err := w.Write(snapshot)
			return err
		},
		Blobs: []v1.Descriptor{blob, blob}, BlobSource: store,
	}
}

func newKey(t *testing.T) (Encryption, DecryptionKeys) {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(path, []byte(identity.String()), 0o600))
	return Encryption{Recipients: []string{identity.Recipient().String()}}, DecryptionKeys{IdentityFiles: []string{path}}
}

func writeBackup(t *testing.T, source Source, encryption Encryption) (path string, data []byte) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "shops.backup")
	require.NoError(t, OutputFile{Path: path, Overwrite: true}.Write(t.Context(), source, encryption))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return path, data
}

func openError(t *testing.T, path string, data []byte, keys DecryptionKeys) error {
	t.Helper()
	require.NoError(t, os.WriteFile(path, data, 0o600))
	_, err := Open(t.Context(), path, keys)
	require.ErrorContains(t, err, path)
	return err
}

func TestBackupRoundTrips(t *testing.T) {
	snapshot := make([]byte, 3*bufferSize+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(snapshot)
	source := sample(snapshot)
	toRecipient, identity := newKey(t)
	for _, c := range []struct {
		encryption Encryption
		keys       DecryptionKeys
	}{
		{},
		{toRecipient, identity},
		{Encryption{Passphrase: "open sesame"}, DecryptionKeys{Passphrase: func() (string, error) { return "open sesame", nil }}},
	} {
		path, data := writeBackup(t, source, c.encryption)
		plain := c.encryption.Passphrase == "" && c.encryption.Recipients == nil
		require.Equal(t, plain, bytes.Contains(data, []byte(layer)))
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, fs.FileMode(0o600), info.Mode())
		if _, err = Open(t.Context(), path, DecryptionKeys{}); !plain {
			require.ErrorIs(t, err, ErrEncrypted)
		}

		b, err := Open(t.Context(), path, c.keys)
		require.NoError(t, err)
		require.Equal(t, source.Contents, b.Contents)
		blob, err := image.ReadBlob(t.Context(), b, source.Blobs[0])
		require.NoError(t, err)
		require.Equal(t, layer, string(blob))
		_, err = b.Open(t.Context(), image.HashDigest(sha256.New()))
		require.ErrorIs(t, err, fs.ErrNotExist)
		file := b.Snapshot("/etcd.db")
		require.Equal(t, host.Sum(snapshot), file.SHA256)
		require.EqualValues(t, len(snapshot), file.Size)
		for range 2 {
			r, err := file.Open()
			require.NoError(t, err)
			got, err := io.ReadAll(r)
			require.NoError(t, errors.Join(err, r.Close()))
			require.True(t, bytes.Equal(snapshot, got))
		}
		require.NoError(t, b.Close())
	}
}

func TestFlippedByteOrTruncationIsDetectedAnywhere(t *testing.T) {
	toRecipient, keys := newKey(t)
	for _, encryption := range []Encryption{{}, toRecipient} {
		path, data := writeBackup(t, sample([]byte("pages")), encryption)
		for i := 0; i < len(data); i += 7 {
			flipped := slices.Clone(data)
			flipped[i] ^= 2
			flip, truncated := openError(t, path, flipped, keys), openError(t, path, data[:i], keys)
			// Corruption near the start or end may instead be reported as "not a backup" or "wrong key".
			if i > 200 && i < len(data)-int(trailerSize) {
				require.ErrorIs(t, flip, ErrCorrupt, i)
				require.ErrorIs(t, truncated, ErrTruncated, i)
			}
		}
	}
}

func TestOpenErrorNamesCause(t *testing.T) {
	path, data := writeBackup(t, sample(nil), Encryption{})
	require.ErrorContains(t, openError(t, path, bytes.Replace(data, []byte(layer), bytes.ToUpper([]byte(layer)), 1), DecryptionKeys{}), `its part "blobs/sha256/`)
	require.ErrorIs(t, openError(t, path, bytes.Replace(data, []byte("format 1"), []byte("format 3"), 1), DecryptionKeys{}), ErrCorrupt)
	require.ErrorIs(t, openError(t, path, []byte("yurtadm backup, format 2\nanything"), DecryptionKeys{}), ErrNewerFormat)
	require.ErrorIs(t, openError(t, path, []byte("kind: Cluster"), DecryptionKeys{}), ErrNotABackup)

	encryption, _ := newKey(t)
	_, other := newKey(t)
	path, data = writeBackup(t, sample(nil), encryption)
	require.ErrorIs(t, openError(t, path, data, other), ErrWrongKey)
}

func TestFailedWriteKeepsOldBackupAndLeavesNoTemporaryFile(t *testing.T) {
	path, old := writeBackup(t, sample(nil), Encryption{})
	for want, corrupt := range map[string]func(*Source, *Encryption){
		"link lost":             func(s *Source, _ *Encryption) { s.Snapshot = func(io.Writer) error { return errors.New("link lost") } },
		"is missing":            func(s *Source, _ *Encryption) { s.BlobSource = image.MemoryBlobs{} },
		"is corrupt":            func(s *Source, _ *Encryption) { s.BlobSource = image.MemoryBlobs{s.Blobs[0].Digest: []byte("other")} },
		"ca.key is empty":       func(s *Source, _ *Encryption) { s.PKI.CA.Key = nil },
		"not an age public key": func(_ *Source, e *Encryption) { e.Recipients = []string{""} },
		"not both":              func(_ *Source, e *Encryption) { *e = Encryption{Recipients: []string{"age1"}, Passphrase: "word"} },
	} {
		source, encryption := sample([]byte("newer")), Encryption{}
		corrupt(&source, &encryption)
		require.ErrorContains(t, OutputFile{Path: path, Overwrite: true}.Write(t.Context(), source, encryption), want)
		now, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, old, now)
		entries, err := os.ReadDir(filepath.Dir(path))
		require.NoError(t, err)
		require.Len(t, entries, 1)
	}
	require.ErrorContains(t, OutputFile{Path: t.TempDir()}.Write(t.Context(), sample(nil), Encryption{}), "specify a regular file")
}

func TestExistingFileIsReplacedOnlyWithOverwrite(t *testing.T) {
	file := OutputFile{Path: filepath.Join(t.TempDir(), "shops.backup")}
	require.NoError(t, file.Write(t.Context(), sample([]byte("first")), Encryption{}))
	first, err := os.ReadFile(file.Path)
	require.NoError(t, err)
	require.ErrorContains(t, file.Write(t.Context(), sample([]byte("second")), Encryption{}), "add --overwrite")
	kept, err := os.ReadFile(file.Path)
	require.NoError(t, err)
	require.Equal(t, first, kept)
}
