package source_test

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// buildSampleImage builds a sample cluster image. Its file "shared" is the same in all versions, and "own" differs.
func buildSampleImage(t *testing.T, version string) *source.ClusterImage {
	return imagetest.Build(t, imagetest.Files{
		"Kubefile": "FROM scratch\nLABEL org.opencontainers.image.title=site-" + version + "\nCOPY shared own /opt/\nCONTAINER example.com/agent:" + version + " shared own",
		"shared":   "shared", "own": version,
	}.Options(t))
}

func newKey(t *testing.T) (crypto.Signer, []byte) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(t, err)
	return key, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
}

func newOptions(t *testing.T) source.Options {
	return source.Options{LocalStore: source.LocalStore(t.TempDir())}
}

func open(t *testing.T, ref string, opts source.Options) *source.ClusterImage {
	t.Helper()
	c, err := source.Open(t.Context(), ref, opts)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func openErrorText(t *testing.T, ref string, opts source.Options) string {
	t.Helper()
	_, err := source.Open(t.Context(), ref, opts)
	require.Error(t, err)
	return err.Error()
}

func blobCount(t *testing.T, store source.LocalStore) int {
	blobs, err := filepath.Glob(filepath.Join(string(store), "blobs/*/*"))
	require.NoError(t, err)
	return len(blobs)
}

func TestKeyAcceptsOnlyImagesThatItSigned(t *testing.T) {
	signer, public := newKey(t)
	other, _ := newKey(t)
	const noLocalStore = ""
	path := imagetest.Save(t, buildSampleImage(t, "1"))
	withKey := source.Options{Key: public}
	require.Contains(t, openErrorText(t, path, withKey), "image.tar: the image is not signed")

	require.NoError(t, open(t, path, source.Options{}).Sign(t.Context(), other, noLocalStore))
	require.Contains(t, openErrorText(t, path, withKey), "no signature of the image matches the image key")

	for range 2 {
		require.NoError(t, open(t, path, source.Options{}).Sign(t.Context(), signer, noLocalStore))
	}
	signed := open(t, path, withKey)
	require.Len(t, signed.Signatures, 2)

	altered := buildSampleImage(t, "2")
	altered.Signatures = signed.Signatures
	require.Contains(t, openErrorText(t, imagetest.Save(t, altered), withKey), "or modified after signing")
	require.Contains(t, openErrorText(t, path, source.Options{Key: []byte{}}), "the image key is not a PEM public key")
}

func TestSignaturesSurviveStoreRegistryAndArchive(t *testing.T) {
	_, host := imagetest.Registry(t)
	ref := host + "/team/site:1"
	var keys [][]byte
	for range 2 { // two people push the same image, each with a signature of their own
		signer, public := newKey(t)
		opts := newOptions(t)
		require.NoError(t, opts.LocalStore.Add(t.Context(), ref, buildSampleImage(t, "1")))
		require.NoError(t, open(t, ref, opts).Sign(t.Context(), signer, opts.LocalStore))
		require.NoError(t, open(t, ref, opts).Push(t.Context(), ref, opts))
		keys = append(keys, public)
	}
	for _, key := range keys {
		opts := newOptions(t)
		opts.Key = key
		require.Equal(t, buildSampleImage(t, "1").Image.Root, open(t, imagetest.Save(t, open(t, ref, opts)), opts).Image.Root)
	}

	opts := newOptions(t)
	_, opts.Key = newKey(t)
	require.Contains(t, openErrorText(t, ref, opts), "no signature of the image matches")
	require.Zero(t, blobCount(t, opts.LocalStore))
}

func TestUnresolvableReferenceReportsCause(t *testing.T) {
	_, host := imagetest.Registry(t)
	for ref, want := range map[string]string{
		"missing.tar":       "missing.tar: no such file",
		"team/site:1":       "team/site:1 is not a file, and is not in the local store",
		host + "/site":      "has neither tag nor digest",
		host + "/site:gone": "not found in " + host + "/site",
		t.TempDir():         "an image archive must be a regular file",
	} {
		require.Contains(t, openErrorText(t, ref, newOptions(t)), want)
	}
}

func TestPartialArchiveHasOnlyNewBlobsAndNeedsBaseImage(t *testing.T) {
	old, current, opts := buildSampleImage(t, "1"), buildSampleImage(t, "2"), newOptions(t)
	path := filepath.Join(t.TempDir(), "delta.tar")
	require.NoError(t, current.Save(t.Context(), path, old))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	own, shared := current.Image.Files["amd64"][0], current.Image.Files["amd64"][1]
	require.True(t, bytes.Contains(data, []byte(image.BlobPath(own.Blob.Digest))))
	require.False(t, bytes.Contains(data, []byte(image.BlobPath(shared.Blob.Digest))))
	require.False(t, current.IsSavedIn(t.Context(), path))

	require.Contains(t, openErrorText(t, path, opts), "delta.tar is a partial archive based on site-1@sha256:")
	open(t, path, source.Options{LocalStore: opts.LocalStore, BaseImageBlobs: old.Blobs})

	require.NoError(t, opts.LocalStore.Add(t.Context(), "site-1", old))
	require.NoError(t, opts.LocalStore.Add(t.Context(), "site-2", open(t, path, opts)))
	require.NoError(t, opts.LocalStore.Remove(t.Context(), "site-1"))
	require.True(t, current.IsSavedIn(t.Context(), imagetest.Save(t, open(t, "site-2", opts))))
}

func TestStoreKeepsOnlyReferencedBlobs(t *testing.T) {
	opts := newOptions(t)
	store := opts.LocalStore
	require.NoError(t, store.Add(t.Context(), "site", buildSampleImage(t, "1")))
	one := blobCount(t, store)
	signer, _ := newKey(t)
	require.NoError(t, open(t, "site", opts).Sign(t.Context(), signer, store))
	require.NoError(t, store.Add(t.Context(), "site", buildSampleImage(t, "2")))
	require.Equal(t, one, blobCount(t, store), "the name has moved, so the old image and its signature are gone")

	require.NoError(t, store.Add(t.Context(), "alias:2", buildSampleImage(t, "2")))
	require.ErrorContains(t, store.Remove(t.Context(), "site", "typo"), "typo is not in the local store")
	names, err := store.Names()
	require.NoError(t, err)
	require.Equal(t, []string{"alias:2", "site"}, names)
	require.ErrorContains(t, store.Add(t.Context(), "site.tar", buildSampleImage(t, "2")), "is not a valid image name")

	require.NoError(t, store.Remove(t.Context(), "site"))
	open(t, open(t, "alias:2", opts).Image.Root.Digest.String(), opts)
	require.NoError(t, store.Remove(t.Context(), "alias:2"))
	require.Zero(t, blobCount(t, store))
}

func TestStoreRejectsCorruptBlobsAndReloadRepairsIt(t *testing.T) {
	opts, good, bad := newOptions(t), buildSampleImage(t, "1"), buildSampleImage(t, "1")
	blob := good.Image.Files["amd64"][0].Blob
	bad.Blobs = image.UnionBlobs{image.MemoryBlobs{blob.Digest: make([]byte, blob.Size)}, bad.Blobs}
	require.ErrorIs(t, opts.LocalStore.Add(t.Context(), "site", bad), image.ErrCorrupt)
	require.Zero(t, blobCount(t, opts.LocalStore))
	dir := t.TempDir()
	require.ErrorIs(t, bad.Save(t.Context(), filepath.Join(dir, "site.tar"), nil), image.ErrCorrupt)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)

	require.NoError(t, opts.LocalStore.Add(t.Context(), "site", good))
	require.NoError(t, os.Truncate(filepath.Join(string(opts.LocalStore), image.BlobPath(blob.Digest)), 1))
	require.Contains(t, openErrorText(t, "site", opts), "site: file /opt/own: blob "+blob.Digest.String()+" is corrupt")
	require.NoError(t, opts.LocalStore.Add(t.Context(), "site", good))
	open(t, "site", opts)
}

// The test binary runs itself with these variables to get the child processes.
const storeVariable, archiveVariable = "YURTADM_TEST_STORE", "YURTADM_TEST_ARCHIVE"

func TestConcurrentProcessesCanAddToStore(t *testing.T) {
	const tags = 5
	if store := source.LocalStore(os.Getenv(storeVariable)); store != "" {
		c := open(t, os.Getenv(archiveVariable), source.Options{})
		fmt.Println("ready")
		_, err := io.Copy(io.Discard, os.Stdin)
		require.NoError(t, err)
		for tag := range tags {
			require.NoError(t, store.Add(t.Context(), fmt.Sprint(c.Image.Name, ":", tag), c))
		}
		return
	}

	// All children start when their shared standard input is closed.
	wait, begin, err := os.Pipe()
	require.NoError(t, err)
	defer wait.Close()
	defer begin.Close()
	opts, outputs := newOptions(t), map[*exec.Cmd]*bufio.Reader{}
	var want []string
	for _, version := range []string{"a", "b", "c"} {
		process := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		process.Env = append(os.Environ(), storeVariable+"="+string(opts.LocalStore), archiveVariable+"="+imagetest.Save(t, buildSampleImage(t, version)))
		process.Stdin = wait
		output, err := process.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, process.Start())
		outputs[process] = bufio.NewReader(output)
		line, err := outputs[process].ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, "ready\n", line)
		for tag := range tags {
			want = append(want, fmt.Sprint("site-", version, ":", tag))
		}
	}
	require.NoError(t, begin.Close())
	for process, output := range outputs {
		text, err := io.ReadAll(output)
		require.NoError(t, errors.Join(err, process.Wait()), "%s", text)
	}
	names, err := opts.LocalStore.Names()
	require.NoError(t, err)
	require.Equal(t, want, names)
	for _, name := range names {
		open(t, name, opts)
	}
}

func openContainers(t *testing.T, archive string) (*source.Containers, error) {
	dir, tempDir := imagetest.Files{"app.tar": archive}.Write(t), t.TempDir()
	t.Setenv("TMPDIR", tempDir)
	t.Cleanup(func() {
		left, err := os.ReadDir(tempDir)
		require.NoError(t, err)
		require.Empty(t, left)
	})
	found, err := source.OpenContainers(t.Context(), filepath.Join(dir, "app.tar"), source.Options{})
	if err == nil {
		t.Cleanup(func() { found.Close() })
		for _, c := range found.Containers {
			imagetest.RequireComplete(t, found.Blobs, c.Root)
		}
	}
	return found, err
}

func TestDockerArchiveGetsFullNamesAndCompressedLayers(t *testing.T) {
	layer := imagetest.Files{"app": "app"}.Tar(t)
	const noMediaType = ""
	diffID := image.MemoryBlobs{}.Add(noMediaType, []byte(layer)).Digest
	saved := func(tags, layer string) string {
		return imagetest.Files{
			"manifest.json": `[{"Config": "c.json", "RepoTags": ` + tags + `, "Layers": ["1/layer.tar", "2/layer.tar"]}]`,
			"c.json":        fmt.Sprintf(`{"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": [%q, %[1]q]}}`, diffID),
			"1/layer.tar":   layer,
		}.Tar(t, tar.Header{Name: "2/layer.tar", Typeflag: tar.TypeSymlink, Linkname: "../1/layer.tar"})
	}
	found, err := openContainers(t, saved(`["shop:3", "team/shop", "localhost:5000/shop:3"]`, layer))
	require.NoError(t, err)
	var names []string
	for _, c := range found.Containers {
		names = append(names, c.Name)
	}
	require.Equal(t, []string{"docker.io/library/shop:3", "docker.io/team/shop:latest", "localhost:5000/shop:3"}, names)
	manifest, err := image.ReadJSON[v1.Manifest](t.Context(), found.Blobs, found.Containers[0].Root)
	require.NoError(t, err)
	require.Equal(t, types.OCILayerZStd, manifest.Layers[1].MediaType)

	_, err = openContainers(t, saved(`["shop:3"]`, strings.Replace(layer, "app", "bad", 1)))
	require.ErrorIs(t, err, image.ErrCorrupt)
	_, err = openContainers(t, saved("null", layer))
	require.ErrorContains(t, err, "has no name")
	_, err = openContainers(t, layer)
	require.ErrorContains(t, err, "app.tar: it is neither an OCI nor a Docker archive")
}

func TestOCIArchiveKeepsDigestUnlessVariantIsOmitted(t *testing.T) {
	built := imagetest.Build(t, imagetest.Files{"Kubefile": "FROM --platform=amd64,arm64 scratch\nCONTAINER shop:3 app", "app": ""}.Options(t))
	root := built.Image.Containers[0].Root
	index, err := image.ReadJSON[v1.IndexManifest](t.Context(), built.Blobs, root)
	require.NoError(t, err)
	export := func(variants ...v1.Descriptor) v1.Descriptor {
		blobs, err := image.Walk(t.Context(), built.Blobs, variants...)
		require.NoError(t, err)
		entry := root
		entry.Annotations = map[string]string{"io.containerd.image.name": "shop:3", image.NameAnnotation: "3"}
		var archive strings.Builder
		require.NoError(t, layout.WriteArchive(t.Context(), &archive, built.Blobs, []v1.Descriptor{entry}, append(blobs, root)))
		found, err := openContainers(t, archive.String())
		require.NoError(t, err)
		require.Equal(t, "docker.io/library/shop:3", found.Containers[0].Name)
		return found.Containers[0].Root
	}
	require.Equal(t, root, export(index.Manifests...))
	require.NotEqual(t, root.Digest, export(index.Manifests[0]).Digest)

	data, err := os.ReadFile(imagetest.Save(t, built))
	require.NoError(t, err)
	_, err = openContainers(t, string(data))
	require.ErrorContains(t, err, "not a container image")
}

func TestContainerImageIsPulledByReference(t *testing.T) {
	_, host := imagetest.Registry(t)
	built := buildSampleImage(t, "1")
	only := &source.ClusterImage{Image: &image.Image{Root: built.Image.Containers[0].Root}, Blobs: built.Blobs}
	require.NoError(t, only.Push(t.Context(), host+"/agent:1", source.Options{}))
	found, err := source.OpenContainers(t.Context(), host+"/agent:1", source.Options{}, "amd64")
	require.NoError(t, err)
	defer found.Close()
	require.Equal(t, []image.ContainerImage{{Name: host + "/agent:1", Root: only.Image.Root}}, found.Containers)
	_, err = source.OpenContainers(t.Context(), host+"/agent:1", source.Options{}, "arm64")
	require.ErrorContains(t, err, "has no variant for linux/arm64")
}
