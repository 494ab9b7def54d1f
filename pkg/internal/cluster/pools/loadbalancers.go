package pools

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/loadbalancer"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// summarizeLoadBalancers adds the Services that this apply begins to serve. They open a port on the nodes, and may take
// it from a program there, so they need confirmation.
func (a *Applier) summarizeLoadBalancers(ctx context.Context, summary *plan.Summary) error {
	wasOn := render.SupportsLoadBalancer(a.Current.Image) && !a.Current.Record.Spec.Disables(feature.LoadBalancer)
	if wasOn || !render.SupportsLoadBalancer(a.Desired.Image) || a.Desired.Record.Spec.Disables(feature.LoadBalancer) {
		return nil
	}
	var services corev1.ServiceList
	if err := a.Session.API.List(ctx, &services); err != nil {
		return fmt.Errorf("find the Services that would get a load balancer address: %w", err)
	}
	for _, line := range describeLoadBalancers(services.Items) {
		summary.AddDestructive("", stepid.ServeLoadBalancer.Named("begin to serve "+line))
	}
	return nil
}

// describeLoadBalancers has one line for a per-pool application's Service in all its namespaces.
func describeLoadBalancers(services []corev1.Service) []string {
	const isDisabled = false
	changes := loadbalancer.Plan(services, nil, isDisabled)
	starting := lists.Filter(changes, func(c loadbalancer.Change) bool {
		return loadbalancer.Condition(c.After) != nil && !loadbalancer.IsRefused(c.After) && !loadbalancer.IsServed(c.Before)
	})
	return lists.Map(lists.Partition(starting, func(c loadbalancer.Change) string { return c.After.Name }), func(same []loadbalancer.Change) string {
		if service := same[0].After; len(same) == 1 {
			return fmt.Sprintf("LoadBalancer Service %s/%s: %s", service.Namespace, service.Name, loadbalancer.Condition(service).Message)
		}
		namespaces := lists.Map(same, func(c loadbalancer.Change) string { return c.After.Namespace })
		return "LoadBalancer Service " + same[0].After.Name + " in the namespaces " + ui.JoinTruncated(namespaces)
	})
}
