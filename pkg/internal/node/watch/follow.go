package watch

import (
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

// Collection is the objects at a path that the server selects. Of each T it keeps a V.
type Collection[T Object, V comparable] struct {
	Client   Client
	Path     string
	Selector url.Values
	Keep     func(T) V
	// Changed gets what is kept, by name, after each list and each change. The map is only lent.
	Changed func(map[string]V)
}

// Follow lists and watches until ctx ends.
func (c Collection[T, V]) Follow(ctx context.Context) {
	var kept map[string]V
	var version string // a watch goes on from here, so a link that drops costs no new list
	c.Client.Repeat(ctx, c.Path, func() (err error) {
		if version == "" {
			if kept, version, err = c.list(ctx); err != nil {
				return err
			}
			c.Changed(kept)
		}
		if version, err = c.watch(ctx, kept, version); isExpired(err) {
			version = ""
			return nil
		}
		return err
	})
}

func (c Collection[T, V]) list(ctx context.Context) (map[string]V, string, error) {
	kept := map[string]V{}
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
		if err := c.Client.get(ctx, c.Path, query, requestTimeout, func(body *json.Decoder) error { return body.Decode(&page) }); err != nil {
			return nil, "", err
		}
		for _, object := range page.Items {
			name, _ := object.identity()
			kept[name] = c.Keep(object)
		}
		if page.Metadata.Continue == "" {
			return kept, page.Metadata.ResourceVersion, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// watch returns the last version that it saw.
func (c Collection[T, V]) watch(ctx context.Context, kept map[string]V, version string) (string, error) {
	length := 5*time.Minute + rand.N(5*time.Minute)
	query := url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {version},
		"timeoutSeconds":      {strconv.Itoa(int(length.Seconds()))},
	}
	maps.Copy(query, c.Selector)
	err := c.Client.get(ctx, c.Path, query, length+30*time.Second, func(body *json.Decoder) error {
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
			_, version = object.identity()
			c.record(kept, event.Type, object)
		}
		return ctx.Err()
	})
	return version, err
}

func (c Collection[T, V]) record(kept map[string]V, event string, object T) {
	name, _ := object.identity()
	before, known := kept[name]
	switch event {
	case "ADDED", "MODIFIED":
		if kept[name] = c.Keep(object); !known || kept[name] != before {
			c.Changed(kept)
		}
	case "DELETED":
		delete(kept, name)
		c.Changed(kept)
	}
}
