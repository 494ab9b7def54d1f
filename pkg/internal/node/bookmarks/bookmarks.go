// Package bookmarks turns watch bookmarks off where they are not needed. The API server sends one on each watch every
// minute, so that the client can resume later without a new list. But it keeps at least the last 100 changes of each
// resource, so a watch of a resource that rarely changes also resumes without them.
package bookmarks

import (
	"bytes"
	"io"
	"net/http"
	"path"
	"sync"
	"time"
)

const (
	bookmarksParameter = "allowWatchBookmarks"
	// keepBookmarksFor is how long a resource has bookmarks after a watch of it could not resume. So a resource that changes
	// often costs each of its watches one more list a day.
	keepBookmarksFor = 24 * time.Hour
	// expiredMessage is in the only event of a watch that cannot resume, within its first expiredMessageSearchBytes. It is the same
	// in JSON and in protobuf.
	expiredMessage            = "too old resource version"
	expiredMessageSearchBytes = 512
)

// Transport is an http.RoundTripper for the Kubernetes API. The API does not promise any bookmarks, so its clients need
// no change.
type Transport struct {
	Next http.RoundTripper

	mu sync.Mutex
	// expired has the time at which a watch last could not resume, by resource.
	expired map[string]time.Time
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	query, resource := req.URL.Query(), path.Base(req.URL.Path)
	// A streaming list marks its end with a bookmark.
	if query.Get(bookmarksParameter) != "true" || query.Has("sendInitialEvents") || t.needsBookmarks(resource) {
		return t.Next.RoundTrip(req)
	}
	query.Del(bookmarksParameter)
	req = req.Clone(req.Context())
	req.URL.RawQuery = query.Encode()
	resp, err := t.Next.RoundTrip(req)
	if err == nil {
		resp.Body = &watchBody{ReadCloser: resp.Body, onExpired: func() { t.recordExpiry(resource) }}
	}
	return resp, err
}

func (t *Transport) needsBookmarks(resource string) bool {
	// These change all the time in any large cluster, and their lists are long.
	if resource == "pods" || resource == "nodes" {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	at, found := t.expired[resource]
	return found && time.Since(at) < keepBookmarksFor
}

func (t *Transport) recordExpiry(resource string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.expired == nil {
		t.expired = map[string]time.Time{}
	}
	t.expired[resource] = time.Now()
}

// watchBody calls onExpired if the watch could not resume.
type watchBody struct {
	io.ReadCloser
	onExpired func()
	head      []byte
}

func (b *watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if more := min(n, expiredMessageSearchBytes-len(b.head)); more > 0 {
		if b.head = append(b.head, p[:more]...); bytes.Contains(b.head, []byte(expiredMessage)) {
			b.onExpired()
		}
	}
	return n, err
}
