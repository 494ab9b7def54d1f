package pools

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// PlanKubeProxy restarts every kube-proxy if its ConfigMap is about to change. Its stage must come
// before the settings are stored, as that is how the next run knows that this one has not finished.
func (a *Applier) PlanKubeProxy(ctx context.Context, p *steps.Plan) error {
	want, err := render.KubeProxyConfig(a.Desired.Record.Spec)
	if err != nil {
		return err
	}
	key, has := client.ObjectKeyFromObject(want), &corev1.ConfigMap{}
	if err := a.Session.API.Get(ctx, key, has); client.IgnoreNotFound(err) != nil {
		return err
	}
	edited := has.Name != "" && !maps.Equal(has.Data, want.Data)
	if !edited && equality.Semantic.DeepEqual(a.Current.Record.Spec.KubeProxy, a.Desired.Record.Spec.KubeProxy) {
		return nil
	}
	p.Summary.Add("", "restart kube-proxy with its new settings")
	p.AddStage("restart kube-proxy", func(ctx context.Context) error { return a.restartKubeProxy(ctx, key) })
	return nil
}

// restartKubeProxy takes the key of the ConfigMap, which is also the daemon's.
func (a *Applier) restartKubeProxy(ctx context.Context, key client.ObjectKey) error {
	api, settings, d := a.Session.API, &corev1.ConfigMap{}, daemons.Ref(key.Namespace, key.Name)
	if err := api.Get(ctx, key, settings); err != nil {
		return err
	}
	if err := d.Edit(ctx, api, func(d daemons.Daemon) error { return d.SetStamp(settings.ResourceVersion) }); err != nil {
		return client.IgnoreNotFound(err) // An image need not have kube-proxy.
	}
	if err := d.AwaitObserved(ctx, api); err != nil {
		return err
	}
	subsets := lists.Map(d.Status.Subsets, func(status apps.SubsetStatus) string { return status.Name })
	if err := d.RetryFailedSubsets(ctx, api, subsets...); err != nil {
		return err
	}
	_, err := daemons.Follow(ctx, api, lists.Map(subsets, d.InSubset), a.Session.Out)
	return err
}
