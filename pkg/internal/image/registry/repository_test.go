package registry_test

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
)

// sample returns an index of one manifest, with a layer for each text.
func sample(t *testing.T, texts ...string) (image.MemoryBlobs, v1.Descriptor) {
	blobs := image.MemoryBlobs{}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: blobs.Add(types.OCIConfigJSON, []byte("{}"))}
	for _, text := range texts {
		manifest.Layers = append(manifest.Layers, blobs.Add(types.OCILayer, []byte(text)))
	}
	variant, err := image.AddJSON(blobs, types.OCIManifestSchema1, manifest)
	require.NoError(t, err)
	root, err := image.AddIndex(blobs, []v1.Descriptor{variant})
	require.NoError(t, err)
	return blobs, root
}

func describe(text string) v1.Descriptor {
	return image.MemoryBlobs{}.Add(types.OCILayer, []byte(text))
}

func countRequests(count *atomic.Int32, method string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == method {
			count.Add(1)
		}
		next.ServeHTTP(w, r)
	}
}

func respondWith(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			w.WriteHeader(code)
		}
	}
}

func TestPushRoundTripsAndUploadsOnlyNewBlobs(t *testing.T) {
	n := newNetwork(t)
	var uploads atomic.Int32
	n.serve("http://localhost:5000", countRequests(&uploads, http.MethodPost, newRegistry()))
	for _, push := range []struct {
		layer   string
		uploads int32
	}{{"first", 3}, {"second", 1}, {"second", 0}} {
		blobs, root := sample(t, "shared", push.layer)
		require.NoError(t, n.repository("localhost:5000/shop").Push(t.Context(), blobs, root, "1"))
		require.Equal(t, push.uploads, uploads.Swap(0))
		repository := n.repository("localhost:5000/shop")
		found, err := repository.Resolve(t.Context(), "1")
		require.NoError(t, err)
		require.Equal(t, root, found)
		imagetest.RequireComplete(t, repository, found)
	}
}

func TestFailedPushLeavesTagUnchanged(t *testing.T) {
	n := newNetwork(t)
	n.serve("http://localhost:5000", newRegistry())
	repository := n.repository("localhost:5000/shop")
	blobs, old := sample(t, "old")
	require.NoError(t, repository.Push(t.Context(), blobs, old, "1"))

	blobs, root := sample(t, "new")
	blobs[describe("new").Digest] = []byte("bad")
	require.ErrorIs(t, repository.Push(t.Context(), blobs, root, "1"), image.ErrCorrupt)
	found, err := repository.Resolve(t.Context(), "1")
	require.NoError(t, err)
	require.Equal(t, old, found)
}

func TestNotFoundIsDistinguishedFromAccessDenied(t *testing.T) {
	n := newNetwork(t)
	n.serve("http://localhost:5000", newRegistry())
	require.NoError(t, n.push("localhost:5000/shop"))
	_, err := n.repository("localhost:5000/shop").Resolve(t.Context(), "2")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "not found in localhost:5000/shop")
	_, err = n.repository("localhost:5000/shop").Open(t.Context(), describe("other").Digest)
	require.ErrorIs(t, err, fs.ErrNotExist)

	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden} {
		n.serve("http://localhost:5001", respondWith(code))
		_, openErr := n.repository("localhost:5001/shop").Open(t.Context(), describe("other").Digest)
		for _, err := range []error{openErr, n.pull("localhost:5001/shop"), n.push("localhost:5001/shop")} {
			require.ErrorContains(t, err, "docker login localhost:5001")
			require.NotErrorIs(t, err, fs.ErrNotExist)
		}
	}
}

func TestMirrorsAreTriedInOrderAndNeverPushedTo(t *testing.T) {
	n := newNetwork(t)
	mirrors := []string{"localhost:5000=http://localhost:5001", "localhost:5000=http://localhost:5002/hub", "other.lan=http://localhost:5003"}
	var toOrigin, toOther atomic.Int32
	n.serve("http://localhost:5000", countRequests(&toOrigin, http.MethodGet, newRegistry()))
	n.serve("http://localhost:5001", respondWith(http.StatusForbidden))
	n.serve("http://localhost:5002", newRegistry())
	n.serve("http://localhost:5003", countRequests(&toOther, http.MethodGet, newRegistry()))
	require.NoError(t, n.push("localhost:5002/hub/shop"))
	require.NoError(t, n.pull("localhost:5000/shop", mirrors...))
	require.Zero(t, toOrigin.Load())

	repository := n.repository("localhost:5000/shop", mirrors...)
	_, err := repository.WithoutMirrors().Resolve(t.Context(), "1")
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = repository.Resolve(t.Context(), "2")
	require.Regexp(t, `(?s)localhost:5001/shop denied.*not found in localhost:5002/hub/shop.*not found in localhost:5000/shop`, err)

	blobs, root := sample(t, "layer")
	require.NoError(t, repository.Push(t.Context(), blobs, root, "2"))
	imagetest.RequireComplete(t, repository, root)
	_, err = n.repository("localhost:5002/hub/shop").Resolve(t.Context(), "2")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.Zero(t, toOther.Load())
}

func TestNotFoundFromMirrorDoesNotHideRegistryError(t *testing.T) {
	n := newNetwork(t)
	n.serve("http://localhost:5000", respondWith(http.StatusUnauthorized))
	n.serve("http://localhost:5001", newRegistry())
	_, err := image.ReadBlob(t.Context(), n.repository("localhost:5000/shop", "localhost:5000=http://localhost:5001"), describe("layer"))
	require.Regexp(t, `(?s)not found in localhost:5001/shop.*docker login localhost:5000`, err)
}

func TestDescribeDetectsMediaTypeFromContent(t *testing.T) {
	blobs := image.MemoryBlobs{}
	for text, want := range map[string]types.MediaType{
		`{"mediaType": "` + string(types.DockerManifestList) + `", "manifests": []}`: types.DockerManifestList,
		`{"manifests": []}`: types.OCIImageIndex,
		`{"layers": []}`:    types.OCIManifestSchema1,
	} {
		desc := blobs.Add(want, []byte(text))
		found, err := registry.Describe(t.Context(), blobs, desc.Digest.String())
		require.NoError(t, err)
		require.Equal(t, desc, found)
	}
	blobs[describe("{}").Digest] = []byte("{ }")
	for want, digest := range map[string]v1.Hash{
		"is corrupt":           describe("{}").Digest,
		"is not a manifest":    blobs.Add("", []byte("layer")).Digest,
		"size limit of 16 MiB": blobs.Add("", bytes.Repeat([]byte(" "), image.MaxDocumentSize+1)).Digest,
		"does not exist":       describe("other").Digest,
	} {
		_, err := registry.Describe(t.Context(), blobs, digest.String())
		require.ErrorContains(t, err, want)
	}
}

func TestDownloadIsNotDecompressedAndSendsNoRegistryCredentials(t *testing.T) {
	const loggedInTo = "files.lan"
	n := newNetwork(t, loggedInTo)
	n.serve("https://files.lan:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		fmt.Fprint(w, "stored", r.Header.Get("Authorization"))
	}))
	body, err := n.client().Download(t.Context(), "https://files.lan/chart.tgz")
	require.NoError(t, err)
	defer body.Close()
	data, err := io.ReadAll(body)
	require.NoError(t, err)
	require.Equal(t, "stored", string(data))
}

func TestFailedDownloadReportsCauseAndHidesSignedURL(t *testing.T) {
	n := newNetwork(t)
	n.serve("https://untrusted.lan:443", http.NotFoundHandler())
	n.cas = nil // The client no longer trusts that server's CA.
	n.serve("https://files.lan:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host, found := strings.CutPrefix(r.URL.Path, "/to/"); found {
			http.Redirect(w, r, "https://"+host+r.URL.Path+"?signature=hunter2", http.StatusFound)
		} else {
			http.NotFound(w, r)
		}
	}))
	for path, want := range map[string]string{
		"/gone":             "the server returned 404 Not Found",
		"/to/files.lan":     "stopped after 10 redirects",
		"/to/down.lan":      "down.lan: nothing listens",
		"/to/untrusted.lan": "untrusted.lan has a certificate from an unknown CA: pass the CA file with --registry-ca",
	} {
		_, err := n.client().Download(t.Context(), "https://files.lan"+path)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestCAFileMustContainCertificate(t *testing.T) {
	dir := imagetest.Files{"ca.crt": "text"}.Write(t)
	for name, want := range map[string]string{"/ca.crt": "contains no PEM certificate", "/missing.crt": "no such file"} {
		_, err := registry.New(registry.Options{CAs: []string{dir + name}})
		require.ErrorContains(t, err, want)
	}
}
