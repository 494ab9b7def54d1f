package services

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
)

// ServeHTTP lists or watches the watch cache's objects, in JSON. A list always has one page.
func (f *watchCache) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	matches, err := parseSelectors(r)
	isWatch, _ := strconv.ParseBool(query.Get("watch"))
	switch {
	case err != nil:
		view.WriteStatus(w, http.StatusBadRequest, "BadRequest", err.Error())
	case query.Has("sendInitialEvents"):
		view.WriteStatus(w, http.StatusBadRequest, "BadRequest", "sendInitialEvents is not supported: list and then watch")
	case isWatch:
		ctx := r.Context()
		if seconds, _ := strconv.Atoi(query.Get("timeoutSeconds")); seconds > 0 {
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
			defer cancel()
		}
		f.serveWatch(ctx, w, query.Get("resourceVersion"), query.Get("allowWatchBookmarks") == "true", matches)
	default:
		f.serveList(w, matches)
	}
}

// parseSelectors returns whether the client asks for an object, which may be nil.
func parseSelectors(r *http.Request) (matches func(*servedObject) bool, err error) {
	byLabel, labelErr := labels.Parse(r.URL.Query().Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, err
	}
	fieldsOf := func(e *servedObject) fields.Set {
		return fields.Set{"metadata.namespace": e.namespace, "metadata.name": e.name, "spec.clusterIP": e.clusterIP}
	}
	for _, requirement := range byField.Requirements() {
		if !fieldsOf(&servedObject{}).Has(requirement.Field) {
			return nil, errors.New("field label not supported: " + requirement.Field)
		}
	}
	// A Service is hidden from kube-proxy if its OpenYurt annotations exclude this edge node.
	isKubeProxy := strings.HasPrefix(r.UserAgent(), "kube-proxy/")
	return func(e *servedObject) bool {
		return e != nil && (!isKubeProxy || !e.hiddenFromKubeProxy) && byLabel.Matches(labels.Set(e.labels)) && byField.Matches(fieldsOf(e))
	}, nil
}

func (f *watchCache) serveList(w http.ResponseWriter, matches func(*servedObject) bool) {
	entries, version := f.list()
	items := []document{}
	for _, e := range entries {
		if matches(e.servedObject) {
			items = append(items, f.render(e))
		}
	}
	// A list has its kind and its version in the same fields as an object.
	list := withField(withField(f.render(versioned{&servedObject{}, version}), "kind", f.kind+"List"), "items", items)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(list) // A client that has left needs no reply.
}

type event struct {
	Type   string   `json:"type"`
	Object document `json:"object"`
}

// expiredVersion is older than any that an API server still has.
//
// After a rollback of yurt-node, a client resumes its watch at the API server, to which the watch cache's versions lie
// in the future. That watch would stay silent for ever. So a bookmark leaves the client with this version, and it lists
// again.
const expiredVersion = 1

func (f *watchCache) serveWatch(ctx context.Context, w http.ResponseWriter, from string, allowsBookmarks bool, matches func(*servedObject) bool) {
	var changes []change
	version, _ := strconv.ParseUint(from, 10, 64)
	if version == 0 {
		var entries []versioned
		entries, version = f.list()
		for _, e := range entries {
			changes = append(changes, change{after: e.servedObject, version: e.version})
		}
	} else if _, _, ok := f.since(version); !ok {
		view.WriteStatus(w, http.StatusGone, "Expired", "too old resource version: "+from)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	// Flush reports a failed write.
	out := json.NewEncoder(w)
	bookmark := func(version uint64) {
		if allowsBookmarks {
			_ = out.Encode(event{"BOOKMARK", f.render(versioned{&servedObject{}, version})})
		}
	}
	for ; ; changes = nil {
		more, next, ok := f.since(version)
		if !ok {
			return // The client's next watch is told that its version has expired.
		}
		version += uint64(len(more))
		for _, c := range append(changes, more...) {
			if e, isSent := f.eventFor(c, matches); isSent {
				_ = out.Encode(e)
			}
		}
		if bookmark(expiredVersion); http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				bookmark(version) // The client resumes at once.
			}
			return
		case <-next:
		}
	}
}

// eventFor treats an object that starts or stops to match as added or deleted.
func (f *watchCache) eventFor(c change, matches func(*servedObject) bool) (_ event, isSent bool) {
	switch before, after := matches(c.before), matches(c.after); {
	case before && after:
		return event{"MODIFIED", f.render(versioned{c.after, c.version})}, true
	case after:
		return event{"ADDED", f.render(versioned{c.after, c.version})}, true
	case before:
		return event{"DELETED", f.render(versioned{c.before, c.version})}, true
	}
	return event{}, false
}
