// Package watch follows objects in the Kubernetes API. It decodes a few fields and keeps no objects,
// where an informer would bring client-go to every host.
package watch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"
)

// requestTimeout leaves a page of a list the time to cross a thin link.
const requestTimeout = 2 * time.Minute

// Client reads the API at URL.
type Client struct {
	URL       string
	Transport http.RoundTripper
	Log       *slog.Logger
}

// Meta is embedded in the types that objects are decoded to.
type Meta struct {
	Metadata struct {
		Name            string            `json:"name"`
		ResourceVersion string            `json:"resourceVersion"`
		Labels          map[string]string `json:"labels"`
		Annotations     map[string]string `json:"annotations"`
	} `json:"metadata"`
}

func (m Meta) identity() (name, version string) { return m.Metadata.Name, m.Metadata.ResourceVersion }

// Object is a type that embeds Meta.
type Object interface{ identity() (name, version string) }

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
	req.Header.Set("Accept", "application/json")
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10))
		return fmt.Errorf("%s: %w", resp.Status, newStatusError(resp.StatusCode, body))
	}
	return read(json.NewDecoder(resp.Body))
}

// statusError is a refusal by the API, or by a proxy before it.
type statusError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// newStatusError reads a Status. code is for data that is none.
func newStatusError(code int, data []byte) *statusError {
	status := &statusError{Code: code}
	if json.Unmarshal(data, status) != nil || status.Message == "" {
		status.Message = fmt.Sprintf("the API said %q", data)
	}
	return status
}

func (e *statusError) Error() string { return e.Message }

// isExpired reports whether a watch cannot go on from its version. One from the future, as after etcd
// was restored, is reported as a timeout.
func isExpired(err error) bool {
	status, is := errors.AsType[*statusError](err)
	return is && (status.Code == http.StatusGone || status.Code == http.StatusGatewayTimeout)
}
