package watch

import "context"

// Secret has the fields of a Secret that yurt-node uses.
type Secret struct {
	Meta
	Data map[string][]byte `json:"data"`
}

// WatchSecret is WatchConfigMap for a Secret.
func (c Client) WatchSecret(ctx context.Context, name string, apply func(Secret) error) {
	watchOne(ctx, c, "Secret", "secrets", name, apply)
}
