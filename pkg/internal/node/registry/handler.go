// Package registry speaks the pulling half of the OCI distribution protocol, as the image store on
// control planes and as the mirror on every host.
package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Kind is a kind of content, spelled as in URLs.
type Kind string

// The kinds.
const (
	Blob     Kind = "blobs"
	Manifest Kind = "manifests"
)

const digestHeader = "Docker-Content-Digest"

// Ref names content: by Digest, or else by Name and Tag.
type Ref struct {
	Kind   Kind
	Digest v1.Hash
	// Name includes the registry, as in "registry.k8s.io/pause".
	Name, Tag string
}

func (r Ref) String() string {
	if r.Tag != "" {
		return r.Name + ":" + r.Tag
	}
	return r.Digest.String()
}

// Path returns the path and query at which a store or a mirror serves the content.
func (r Ref) Path() string {
	if r.Tag == "" {
		return fmt.Sprintf("/v2/store/%s/%s", r.Kind, r.Digest)
	}
	// The name travels whole as a query, since a registry's port is not valid in a repository.
	return fmt.Sprintf("/v2/store/%s/%s?name=%s", r.Kind, r.Tag, url.QueryEscape(r.Name))
}

// Content is an open blob or manifest.
type Content struct {
	io.ReadSeekCloser
	Descriptor v1.Descriptor
}

// Source holds content.
type Source interface {
	// Open returns ErrMissing for what the source lacks. whole says that the caller will
	// read from the start, which lets a distant source save a round trip.
	Open(ctx context.Context, ref Ref, whole bool) (Content, error)
}

// Handler serves, read-only, from the first of the sources that has what is asked for.
func Handler(log *slog.Logger, sources ...Source) http.Handler {
	route := regexp.MustCompile(`^/v2/(.+)/(blobs|manifests)/(?:sha256:([0-9a-f]{64})|(\w[\w.-]{0,127}))$`)
	return readOnly(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/" {
			return
		}
		ref, ok := parseRef(route.FindStringSubmatch(r.URL.Path), r.URL.Query())
		if !ok {
			refuse(w, http.StatusNotFound, "UNSUPPORTED", "only manifests, and blobs by SHA-256 digest, are served")
			return
		}
		content, err := openFirst(r.Context(), sources, ref, r.Method == http.MethodGet && r.Header.Get("Range") == "")
		switch {
		case errors.Is(err, ErrMissing) && ref.Kind == Blob:
			refuse(w, http.StatusNotFound, "BLOB_UNKNOWN", fmt.Sprintf("the cluster's image store lacks %s", ref))
		case errors.Is(err, ErrMissing):
			refuse(w, http.StatusNotFound, "MANIFEST_UNKNOWN", fmt.Sprintf("the cluster's image store lacks %s: add it with yurtadm image add", ref))
		case err != nil:
			log.Warn("cannot serve", "content", ref, "cause", err)
			refuse(w, http.StatusServiceUnavailable, "UNAVAILABLE", err.Error())
		default:
			defer content.Close()
			w.Header().Set("Content-Type", string(content.Descriptor.MediaType))
			w.Header().Set(digestHeader, content.Descriptor.Digest.String())
			http.ServeContent(w, r, "", time.Time{}, content)
		}
	})
}

func parseRef(match []string, query url.Values) (Ref, bool) {
	if match == nil {
		return Ref{}, false
	}
	name, kind, hex, tag := match[1], Kind(match[2]), match[3], match[4]
	switch {
	case hex != "":
		return Ref{Kind: kind, Digest: v1.Hash{Algorithm: "sha256", Hex: hex}}, true
	case query.Has("name"):
		name = query.Get("name")
	case query.Has("ns"): // how containerd tells a mirror which registry it stands in for
		name = query.Get("ns") + "/" + name
	}
	return Ref{Kind: kind, Name: name, Tag: tag}, kind == Manifest
}

// ErrMissing says that a store lacks some content. It is apart from fs.ErrNotExist, which a
// missing certificate gives as well.
var ErrMissing = errors.New("not in the image store")

func openFirst(ctx context.Context, sources []Source, ref Ref, whole bool) (Content, error) {
	failure := ErrMissing
	for _, source := range sources {
		content, err := source.Open(ctx, ref, whole)
		if err == nil {
			return content, nil
		}
		if !errors.Is(err, ErrMissing) {
			failure = err
		}
	}
	return Content{}, failure
}

func readOnly(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			refuse(w, http.StatusMethodNotAllowed, "UNSUPPORTED", "the image store is read-only: add images with yurtadm image add")
			return
		}
		next(w, r)
	}
}

type problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type problems struct {
	Errors []problem `json:"errors"`
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(problems{[]problem{{code, message}}})
}

// Refusal reads and closes the body of an answer that is not a success, and returns its reason.
func Refusal(resp *http.Response) error {
	defer resp.Body.Close()
	var body problems
	data, _ := io.ReadAll(io.LimitReader(resp.Body, 16<<10))
	if json.Unmarshal(data, &body) != nil || len(body.Errors) == 0 {
		return errors.New(resp.Status)
	}
	return fmt.Errorf("%s: %s", resp.Status, body.Errors[0].Message)
}
