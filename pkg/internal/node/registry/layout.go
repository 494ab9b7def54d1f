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

// maxManifest is the size up to which the distribution protocol has registries take a manifest.
const maxManifest = 4 << 20

// indexPath is where a store serves its index to its peers.
const indexPath = "/yurtadm/v1/index.json"

// Layout is the Source in a folder on this host. A folder that does not exist is empty.
type Layout string

// Index returns the layout's index.
func (l Layout) Index() (store.Index, error) {
	data, err := os.ReadFile(store.IndexPath(string(l)))
	if errors.Is(err, fs.ErrNotExist) {
		return store.Index{}, nil
	}
	if err != nil {
		return store.Index{}, err
	}
	return store.ParseIndex(data)
}

// Open implements Source.
func (l Layout) Open(_ context.Context, ref Ref, _ bool) (Content, error) {
	desc := v1.Descriptor{Digest: ref.Digest, MediaType: "application/octet-stream"}
	if ref.Tag != "" {
		index, err := l.Index()
		if err != nil {
			return Content{}, err
		}
		var found bool
		if desc, found = index.Resolve(ref.String()); !found {
			return Content{}, ErrMissing
		}
	}
	file, err := os.Open(store.BlobPath(string(l), desc.Digest))
	if errors.Is(err, fs.ErrNotExist) {
		return Content{}, ErrMissing
	}
	if err != nil {
		return Content{}, err
	}
	if ref.Kind == Manifest && ref.Tag == "" {
		if desc.MediaType = manifestType(file); desc.MediaType == "" {
			_ = file.Close()
			return Content{}, ErrMissing
		}
	}
	return Content{ReadSeekCloser: file, Descriptor: desc}, nil
}

// manifestType returns "" for a blob that is no manifest.
func manifestType(blob io.ReaderAt) types.MediaType {
	var manifest struct {
		MediaType types.MediaType `json:"mediaType"`
		Manifests []struct{}      `json:"manifests"`
		Layers    []struct{}      `json:"layers"`
	}
	switch err := json.NewDecoder(io.NewSectionReader(blob, 0, maxManifest)).Decode(&manifest); {
	case err != nil:
		return ""
	case manifest.MediaType != "":
		return manifest.MediaType
	// OCI lets a manifest leave its type out.
	case manifest.Manifests != nil:
		return types.OCIImageIndex
	case manifest.Layers != nil:
		return types.OCIManifestSchema1
	}
	return ""
}

// observed is a Source that tells of all the content that it opens.
type observed struct {
	Source
	served func(v1.Hash)
}

// Open implements Source.
func (o observed) Open(ctx context.Context, ref Ref, whole bool) (Content, error) {
	content, err := o.Source.Open(ctx, ref, whole)
	if err == nil {
		o.served(content.Descriptor.Digest)
	}
	return content, err
}

// StoreHandler serves a layout and its index to the callers that the guard admits, and tells served
// of each blob.
func StoreHandler(layout Layout, guard *Guard, served func(v1.Hash)) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", Handler(guard.Log, observed{layout, served}))
	mux.Handle(indexPath, readOnly(func(w http.ResponseWriter, _ *http.Request) {
		var data []byte
		index, err := layout.Index()
		if err == nil {
			data, err = index.Marshal()
		}
		if err != nil {
			refuse(w, http.StatusServiceUnavailable, "UNAVAILABLE", err.Error())
			return
		}
		w.Header().Set("Content-Type", string(types.OCIImageIndex))
		_, _ = w.Write(data)
	}))
	return guard.wrap(mux)
}
