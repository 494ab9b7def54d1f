package watch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net/url"
	"strconv"
	"time"
)

// Collection is the objects at an API path that match a selector. For each object T it caches a value V.
type Collection[T Object, V comparable] struct {
	Client    Client
	Path      string
	Selector  url.Values
	Transform func(T) V
	// InAllNamespaces makes the cache's keys NAMESPACE/NAME instead of NAME.
	InAllNamespaces bool
	// OnChange is called with the cached values by name, after each list and each change. It must not keep the map.
	OnChange func(map[string]V)
}

// Run lists and watches until ctx ends.
func (c Collection[T, V]) Run(ctx context.Context) {
	var cache map[string]V
	var version string // a watch resumes from here, so a lost connection needs no new list
	c.Client.RunWithBackoff(ctx, c.Path, func() (err error) {
		if version == "" {
			if cache, version, err = c.list(ctx); err != nil {
				return err
			}
			c.OnChange(cache)
		}
		if version, err = c.watch(ctx, cache, version); isExpired(err) {
			version = ""
			return nil
		}
		return err
	})
}

// list returns the version of its first page. On a slow link, etcd may compact that version before the last page
// arrives. The remaining pages are then newer, and a watch from the first page's version repeats their changes.
func (c Collection[T, V]) list(ctx context.Context) (map[string]V, string, error) {
	cache, version := map[string]V{}, ""
	query := url.Values{"limit": {"100"}}
	maps.Copy(query, c.Selector)
	for {
		var page struct {
			Metadata struct {
				ResourceVersion string `json:"resourceVersion"`
				Continue        string `json:"continue"`
			} `json:"metadata"`
			Items []T `json:"items"`
		}
		err := c.Client.get(ctx, c.Path, query, requestTimeout, func(body *json.Decoder) error { return body.Decode(&page) })
		if status, is := errors.AsType[*statusError](err); is && status.Metadata.Continue != "" && status.Metadata.Continue != query.Get("continue") {
			query.Set("continue", status.Metadata.Continue)
			continue
		}
		if err != nil {
			return nil, "", err
		}
		version = cmp.Or(version, page.Metadata.ResourceVersion)
		for _, object := range page.Items {
			cache[c.keyOf(object)] = c.Transform(object)
		}
		if page.Metadata.Continue == "" {
			return cache, version, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// watch returns the last version that it saw.
func (c Collection[T, V]) watch(ctx context.Context, cache map[string]V, version string) (string, error) {
	timeout := 5*time.Minute + rand.N(5*time.Minute)
	query := url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {version},
		"timeoutSeconds":      {strconv.Itoa(int(timeout.Seconds()))},
	}
	maps.Copy(query, c.Selector)
	err := c.Client.get(ctx, c.Path, query, timeout+30*time.Second, func(body *json.Decoder) error {
		for ctx.Err() == nil {
			var event struct {
				Type   string          `json:"type"`
				Object json.RawMessage `json:"object"`
			}
			if err := body.Decode(&event); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if event.Type == "ERROR" {
				return newStatusError(0, event.Object)
			}
			var object T
			if err := json.Unmarshal(event.Object, &object); err != nil {
				return err
			}
			version = object.meta().Metadata.ResourceVersion
			c.applyEvent(cache, event.Type, object)
		}
		return ctx.Err()
	})
	return version, err
}

func (c Collection[T, V]) applyEvent(cache map[string]V, event string, object T) {
	name := c.keyOf(object)
	before, known := cache[name]
	switch event {
	case "ADDED", "MODIFIED":
		if cache[name] = c.Transform(object); !known || cache[name] != before {
			c.OnChange(cache)
		}
	case "DELETED":
		delete(cache, name)
		c.OnChange(cache)
	}
}

func (c Collection[T, V]) keyOf(object T) string {
	metadata := object.meta().Metadata
	if c.InAllNamespaces {
		return metadata.Namespace + "/" + metadata.Name
	}
	return metadata.Name
}
