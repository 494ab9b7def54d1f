package watch

import (
	"context"
	"encoding/json"
	"maps"
	"net/url"
)

// List reads the collection once, and returns its values by name.
func (c Collection[T, V]) List(ctx context.Context) (map[string]V, error) {
	values, _, err := c.list(ctx)
	return values, err
}

// Search returns the few objects at path that match a selector, from the API server's cache. They may be
// in several namespaces.
func Search[T Object](ctx context.Context, c Client, path string, selector url.Values) ([]T, error) {
	query := url.Values{"resourceVersion": {"0"}}
	maps.Copy(query, selector)
	var list struct {
		Items []T `json:"items"`
	}
	err := c.get(ctx, path, query, requestTimeout, func(body *json.Decoder) error { return body.Decode(&list) })
	return list.Items, err
}
