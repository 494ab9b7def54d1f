package services

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"sync"
)

// maxChanges is how many changes a watch may be behind. A client that is further behind lists again.
const maxChanges = 1024

// servedObject is one version of an object, as clients see it. document is its JSON.
type servedObject struct {
	namespace, name string
	labels          map[string]string
	document        document
	// clusterIP and hiddenFromKubeProxy are only set for a Service. It is hidden if its OpenYurt annotations exclude
	// this edge node.
	clusterIP           string
	hiddenFromKubeProxy bool
}

func newEntry(o *object, served document) servedObject {
	return servedObject{namespace: o.Metadata.Namespace, name: o.Metadata.Name, labels: o.Metadata.Labels, document: served}
}

func (e *servedObject) key() string { return e.namespace + "/" + e.name }

func (e *servedObject) equal(other *servedObject) bool {
	return e.hiddenFromKubeProxy == other.hiddenFromKubeProxy &&
		maps.EqualFunc(e.document, other.document, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) })
}

// versioned is a servedObject with the resource version that the watch cache gave it.
type versioned struct {
	*servedObject
	version uint64
}

// change has a nil before for an addition, and a nil after for a deletion.
type change struct {
	before, after *servedObject
	version       uint64
}

// watchCache holds the objects of one kind, and their recent changes. It has resource versions of its own, because an
// object also changes when a peer is lost, and that happens without the API.
type watchCache struct {
	apiVersion, kind string

	mu      sync.Mutex
	version uint64
	entries map[string]versioned
	changes []change
	changed chan struct{} // closed and replaced at each change
}

// newWatchCache needs a first version that no earlier process has used, so that clients notice a restart.
func newWatchCache(apiVersion, kind string, firstVersion uint64) *watchCache {
	return &watchCache{apiVersion: apiVersion, kind: kind, version: firstVersion, entries: map[string]versioned{}, changed: make(chan struct{})}
}

// replace puts the entries "after" in the place of the entries "before".
func (f *watchCache) replace(before, after []servedObject) {
	f.mu.Lock()
	defer f.mu.Unlock()
	first, kept := f.version, map[string]bool{}
	for _, e := range after {
		kept[e.key()] = true
		if old := f.entries[e.key()].servedObject; old == nil || !old.equal(&e) {
			f.record(old, &e)
			f.entries[e.key()] = versioned{&e, f.version}
		}
	}
	for _, e := range before {
		if old := f.entries[e.key()].servedObject; old != nil && !kept[e.key()] {
			f.record(old, nil)
			delete(f.entries, e.key())
		}
	}
	if f.version != first {
		close(f.changed)
		f.changed = make(chan struct{})
	}
}

func (f *watchCache) record(before, after *servedObject) {
	f.version++
	f.changes = append(f.changes[max(0, len(f.changes)+1-maxChanges):], change{before, after, f.version})
}

// list returns the entries in the order of their keys.
func (f *watchCache) list() (entries []versioned, version uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(f.entries)) {
		entries = append(entries, f.entries[key])
	}
	return entries, f.version
}

// since returns the changes after a version, and a channel that is closed at the next one. ok is false if the watch
// cache does not have all of them.
func (f *watchCache) since(version uint64) (changes []change, next <-chan struct{}, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if version > f.version || f.version-version > uint64(len(f.changes)) {
		return nil, nil, false
	}
	return slices.Clone(f.changes[uint64(len(f.changes))-(f.version-version):]), f.changed, true
}

// render returns an entry as the API server would.
func (f *watchCache) render(v versioned) document {
	metadata := withField(v.document.child("metadata"), "resourceVersion", strconv.FormatUint(v.version, 10))
	return withField(withField(withField(v.document, "metadata", metadata), "apiVersion", f.apiVersion), "kind", f.kind)
}
