// Package watch lists and watches objects in the Kubernetes API. It decodes only a few fields and caches no
// full objects. An informer would add client-go to the program on every host.
package watch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"time"
)

// requestTimeout is long enough for one page of a list on a slow network.
const requestTimeout = 2 * time.Minute

// ErrNotFound means that the API has no such object.
var ErrNotFound = errors.New("404 Not Found")

// Client reads the API at URL.
type Client struct {
	URL       string
	Transport http.RoundTripper
	Log       *slog.Logger
}

// Meta is embedded in the types that objects are decoded to.
type Meta struct {
	Metadata struct {
		Name              string            `json:"name"`
		Namespace         string            `json:"namespace"`
		UID               string            `json:"uid"`
		ResourceVersion   string            `json:"resourceVersion"`
		Labels            map[string]string `json:"labels"`
		Annotations       map[string]string `json:"annotations"`
		DeletionTimestamp string            `json:"deletionTimestamp,omitempty"`
	} `json:"metadata"`
}

func (m Meta) meta() Meta { return m }

// Object is a type that embeds Meta.
type Object interface{ meta() Meta }

// Get reads one object.
func Get[T Object](ctx context.Context, c Client, path string) (object T, err error) {
	err = c.get(ctx, path, nil, requestTimeout, func(body *json.Decoder) error { return body.Decode(&object) })
	return object, err
}

func (c Client) get(ctx context.Context, path string, query url.Values, timeout time.Duration, read func(*json.Decoder) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL+path, nil)
	if err != nil {
		return err
	}
	req.URL.RawQuery = query.Encode()
	return c.send(req, read)
}

// Patch sends a strategic merge patch.
func (c Client) Patch(ctx context.Context, path string, patch any) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPatch, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	return c.send(req, func(*json.Decoder) error { return nil })
}

// Create creates an object in the collection at path, and returns it as stored. header is added to the request.
func Create[T Object, N any](ctx context.Context, c Client, path string, header http.Header, object N) (created T, err error) {
	body, err := json.Marshal(object)
	if err != nil {
		return created, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return created, err
	}
	maps.Copy(req.Header, header)
	req.Header.Set("Content-Type", "application/json")
	err = c.send(req, func(body *json.Decoder) error { return body.Decode(&created) })
	return created, err
}

func (c Client) send(req *http.Request, read func(*json.Decoder) error) error {
	req.Header.Set("Accept", "application/json")
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusCreated {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10))
		if resp.StatusCode == http.StatusNotFound {
			return fmt.Errorf("%w: %w", ErrNotFound, newStatusError(resp.StatusCode, body))
		}
		return fmt.Errorf("%s: %w", resp.Status, newStatusError(resp.StatusCode, body))
	}
	return read(json.NewDecoder(resp.Body))
}

// statusError is an error response from the API server, or from a proxy in front of it.
type statusError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	// Metadata.Continue replaces a list's expired continue token.
	Metadata struct {
		Continue string `json:"continue"`
	} `json:"metadata"`
}

// newStatusError parses a Status. code is used if data is not a Status.
func newStatusError(code int, data []byte) *statusError {
	status := &statusError{Code: code}
	if json.Unmarshal(data, status) != nil || status.Message == "" {
		status.Message = fmt.Sprintf("the API server responded with %q", data)
	}
	return status
}

func (e *statusError) Error() string { return e.Message }

// isExpired reports whether a watch cannot resume from its resource version. The API server reports a version
// that is too new, as after an etcd restore, as a timeout.
func isExpired(err error) bool {
	status, is := errors.AsType[*statusError](err)
	return is && (status.Code == http.StatusGone || status.Code == http.StatusGatewayTimeout)
}

// IsDenied reports whether the API server has rejected the client's credentials, or denied it the request.
func IsDenied(err error) bool {
	status, is := errors.AsType[*statusError](err)
	return is && (status.Code == http.StatusUnauthorized || status.Code == http.StatusForbidden)
}
