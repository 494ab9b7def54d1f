// Package registry implements the pull part of the OCI distribution protocol, for the image store on
// control planes and for the image mirror on every host.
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

// Kind is a kind of content, as it appears in URLs.
type Kind string

// The kinds of content.
const (
	Blob     Kind = "blobs"
	Manifest Kind = "manifests"
)

const digestHeader = "Docker-Content-Digest"

// Ref identifies content by Digest, or else by Name and Tag.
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

// Path returns the path and query at which an image store or a mirror serves the content.
func (r Ref) Path() string {
	if r.Tag == "" {
		return fmt.Sprintf("/v2/store/%s/%s", r.Kind, r.Digest)
	}
	// The full name is a query parameter, because a registry's port is not valid in a repository name.
	return fmt.Sprintf("/v2/store/%s/%s?name=%s", r.Kind, r.Tag, url.QueryEscape(r.Name))
}

// Content is an open blob or manifest.
type Content struct {
	io.ReadSeekCloser
	Descriptor v1.Descriptor
}

// Source provides content.
type Source interface {
	// Open returns ErrNotFound if the source does not have the content. fromStart is true if the caller
	// will read from the first byte, which saves a remote source a round trip.
	Open(ctx context.Context, ref Ref, fromStart bool) (Content, error)
}

// Handler serves, read-only, from the first source that has the requested content.
func Handler(log *slog.Logger, sources ...Source) http.Handler {
	route := regexp.MustCompile(`^/v2/(.+)/(blobs|manifests)/(?:sha256:([0-9a-f]{64})|(\w[\w.-]{0,127}))$`)
	return readOnly(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/" {
			return
		}
		ref, ok := parseRef(route.FindStringSubmatch(r.URL.Path), r.URL.Query())
		if !ok {
			writeError(w, http.StatusNotFound, "UNSUPPORTED", "only manifests, and blobs by SHA-256 digest, are served")
			return
		}
		content, err := openFirst(r.Context(), sources, ref, r.Method == http.MethodGet && r.Header.Get("Range") == "")
		switch {
		// The next registry is the one that containerd would try after this mirror.
		case errors.Is(err, ErrNotFound) && redirectToNextRegistry(w, r, ref):
		case errors.Is(err, ErrNotFound) && ref.Kind == Blob:
			writeError(w, http.StatusNotFound, "BLOB_UNKNOWN", fmt.Sprintf("the cluster's image store does not have %s", ref))
		case errors.Is(err, ErrNotFound):
			writeError(w, http.StatusNotFound, "MANIFEST_UNKNOWN", fmt.Sprintf("the cluster's image store does not have %s: add it with yurtadm image add", ref))
		case err != nil:
			log.Warn("cannot serve image content", "content", ref, "cause", err)
			writeError(w, http.StatusServiceUnavailable, "UNAVAILABLE", err.Error())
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
	case query.Has("ns"): // containerd passes the upstream registry to a mirror in this parameter
		name = query.Get("ns") + "/" + name
	}
	return Ref{Kind: kind, Name: name, Tag: tag}, kind == Manifest
}

// ErrNotFound means that an image store does not have the content. It is separate from fs.ErrNotExist,
// which a missing certificate file also causes.
var ErrNotFound = errors.New("not found in the image store")

// openFirst opens the content in the first source that has it. See Source for fromStart.
func openFirst(ctx context.Context, sources []Source, ref Ref, fromStart bool) (Content, error) {
	lastErr := ErrNotFound
	for _, source := range sources {
		content, err := source.Open(ctx, ref, fromStart)
		if err == nil {
			return content, nil
		}
		if !errors.Is(err, ErrNotFound) {
			lastErr = err
		}
	}
	return Content{}, lastErr
}

func readOnly(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			writeError(w, http.StatusMethodNotAllowed, "UNSUPPORTED", "the image store is read-only: add images with yurtadm image add")
			return
		}
		next(w, r)
	}
}

type registryError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type errorResponse struct {
	Errors []registryError `json:"errors"`
}

func writeError(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(errorResponse{[]registryError{{code, message}}})
}

// ResponseError reads and closes the body of a failed response, and returns its error.
func ResponseError(resp *http.Response) error {
	defer resp.Body.Close()
	var body errorResponse
	data, _ := io.ReadAll(io.LimitReader(resp.Body, 16<<10))
	if json.Unmarshal(data, &body) != nil || len(body.Errors) == 0 {
		return errors.New(resp.Status)
	}
	return fmt.Errorf("%s: %s", resp.Status, body.Errors[0].Message)
}
