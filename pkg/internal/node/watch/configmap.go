package watch

import (
	"context"
	"net/url"
)

// ConfigMap has the fields of a ConfigMap that yurt-node uses.
type ConfigMap struct {
	Meta
	Data map[string]string `json:"data"`
}

// WatchConfigMap calls apply with each version of a ConfigMap in kube-system, until ctx ends. While the
// ConfigMap does not exist, or apply rejects it, the previous version stays in effect.
func (c Client) WatchConfigMap(ctx context.Context, name string, apply func(ConfigMap) error) {
	watchOne(ctx, c, "ConfigMap", "configmaps", name, apply)
}

func watchOne[T Object](ctx context.Context, c Client, kind, resource, name string, apply func(T) error) {
	Collection[T, *T]{
		Client:    c,
		Path:      "/api/v1/namespaces/kube-system/" + resource,
		Selector:  url.Values{"fieldSelector": {"metadata.name=" + name}},
		Transform: func(object T) *T { return &object },
		OnChange: func(all map[string]*T) {
			if object := all[name]; object != nil {
				if err := apply(*object); err != nil {
					c.Log.Error("cannot apply the "+kind+" "+name, "cause", err)
				}
			}
		},
	}.Run(ctx)
}
