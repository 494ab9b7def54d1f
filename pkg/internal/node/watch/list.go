package watch

import "context"

// List reads the collection once, and returns its values by name.
func (c Collection[T, V]) List(ctx context.Context) (map[string]V, error) {
	values, _, err := c.list(ctx)
	return values, err
}
