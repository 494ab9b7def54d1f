package watch

import "context"

// Secret is what matters of a Secret.
type Secret struct {
	Meta
	Data map[string][]byte `json:"data"`
}

// FollowSecret is FollowConfigMap for a Secret.
func (c Client) FollowSecret(ctx context.Context, name string, apply func(Secret) error) {
	followOne(ctx, c, "Secret", "secrets", name, apply)
}
