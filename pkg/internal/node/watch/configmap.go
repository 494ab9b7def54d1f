package watch

import (
	"context"
	"net/url"
)

// ConfigMap is what matters of a ConfigMap.
type ConfigMap struct {
	Meta
	Data map[string]string `json:"data"`
}

// FollowConfigMap hands each state of a ConfigMap in kube-system to apply, until ctx ends. While it
// does not exist, or apply refuses it, the state before stays in force.
func (c Client) FollowConfigMap(ctx context.Context, name string, apply func(ConfigMap) error) {
	followOne(ctx, c, "ConfigMap", "configmaps", name, apply)
}

func followOne[T Object](ctx context.Context, c Client, kind, resource, name string, apply func(T) error) {
	Collection[T, *T]{
		Client:   c,
		Path:     "/api/v1/namespaces/kube-system/" + resource,
		Selector: url.Values{"fieldSelector": {"metadata.name=" + name}},
		Keep:     func(object T) *T { return &object },
		Changed: func(all map[string]*T) {
			if object := all[name]; object != nil {
				if err := apply(*object); err != nil {
					c.Log.Error("cannot apply the "+kind+" "+name, "cause", err)
				}
			}
		},
	}.Follow(ctx)
}
