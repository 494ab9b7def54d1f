package registry

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

// maxManifestSize is the manifest size that the distribution protocol expects registries to accept.
const maxManifestSize = 4 << 20

// indexPath is where an image store serves its index to its peers.
const indexPath = "/yurtadm/v1/index.json"

// OCILayout is a Source in an OCI image layout on this host. A directory that does not exist counts as empty.
type OCILayout string

// Index returns the layout's index.
func (l OCILayout) Index() (store.Index, error) {
	data, err := os.ReadFile(store.IndexPath(string(l)))
	if errors.Is(err, fs.ErrNotExist) {
		return store.Index{}, nil
	}
	if err != nil {
		return store.Index{}, err
	}
	return store.ParseIndex(data)
}

// Open implements Source. A local file can be read from any offset, so the last argument is unused.
func (l OCILayout) Open(_ context.Context, ref Ref, _ bool) (Content, error) {
	desc := v1.Descriptor{Digest: ref.Digest, MediaType: "application/octet-stream"}
	if ref.Tag != "" {
		index, err := l.Index()
		if err != nil {
			return Content{}, err
		}
		var found bool
		if desc, found = index.Resolve(ref.String()); !found {
			return Content{}, ErrNotFound
		}
	}
	file, err := os.Open(store.BlobPath(string(l), desc.Digest))
	if errors.Is(err, fs.ErrNotExist) {
		return Content{}, ErrNotFound
	}
	if err != nil {
		return Content{}, err
	}
	if ref.Kind == Manifest && ref.Tag == "" {
		if desc.MediaType = manifestType(file); desc.MediaType == "" {
			_ = file.Close()
			return Content{}, ErrNotFound
		}
	}
	return Content{ReadSeekCloser: file, Descriptor: desc}, nil
}

// manifestType returns "" for a blob that is not a manifest.
func manifestType(blob io.ReaderAt) types.MediaType {
	var manifest struct {
		MediaType types.MediaType `json:"mediaType"`
		Manifests []struct{}      `json:"manifests"`
		Layers    []struct{}      `json:"layers"`
	}
	switch err := json.NewDecoder(io.NewSectionReader(blob, 0, maxManifestSize)).Decode(&manifest); {
	case err != nil:
		return ""
	case manifest.MediaType != "":
		return manifest.MediaType
	// OCI allows a manifest to omit its media type.
	case manifest.Manifests != nil:
		return types.OCIImageIndex
	case manifest.Layers != nil:
		return types.OCIManifestSchema1
	}
	return ""
}

// observedSource is a Source that calls onServed for all content that it opens.
type observedSource struct {
	Source
	onServed func(v1.Hash)
}

// Open implements Source. fromStart means that the caller will read from the first byte.
func (o observedSource) Open(ctx context.Context, ref Ref, fromStart bool) (Content, error) {
	content, err := o.Source.Open(ctx, ref, fromStart)
	if err == nil {
		o.onServed(content.Descriptor.Digest)
	}
	return content, err
}

// StoreHandler serves a layout and its index to the clients that auth accepts, and calls onServed for each blob.
// Content that the layout does not have comes from the other sources.
func StoreHandler(layout OCILayout, auth *Authenticator, onServed func(v1.Hash), others ...Source) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", Handler(auth.Log, append([]Source{observedSource{layout, onServed}}, others...)...))
	mux.Handle(indexPath, readOnly(func(w http.ResponseWriter, _ *http.Request) {
		var data []byte
		index, err := layout.Index()
		if err == nil {
			data, err = index.Marshal()
		}
		if err != nil {
			writeError(w, http.StatusServiceUnavailable, "UNAVAILABLE", err.Error())
			return
		}
		w.Header().Set("Content-Type", string(types.OCIImageIndex))
		_, _ = w.Write(data)
	}))
	return auth.wrap(mux)
}
