package status

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/loadbalancer"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func (o *observed) listServices(ctx context.Context, s *session.Session) error {
	var list corev1.ServiceList
	err := s.API.List(ctx, &list)
	o.services = list.Items
	return err
}

// checkServices reports the Services that get no address, and those whose site label matches no node.
func (o *observed) checkServices() (findings []Finding) {
	sites := sets.New(lists.Map(o.nodes, func(node corev1.Node) string { return node.Labels[nodeconfig.SiteLabel] })...).Insert("", nodeconfig.AllSites)
	// A per-pool application is installed before its pool has nodes.
	poolNamespaces := sets.New[string]()
	for _, application := range o.applications {
		for pool := range application.Releases {
			poolNamespaces.Insert(launch.PoolNamespace(application.Name, pool))
		}
	}
	for i := range o.services {
		service := &o.services[i]
		add := func(code Code, severity Severity, since time.Time, cause, next string) {
			name := service.Namespace + "/" + service.Name
			findings = append(findings, Finding{
				Code: code, Severity: severity, Object: "Service " + name, Since: timestamp(since), Cause: cause, NextStep: next, subjectKind: "Service", subjectName: name,
			})
		}
		if condition := loadbalancer.Condition(service); loadbalancer.IsRefused(service) {
			cause, next := loadbalancer.SplitMessage(condition)
			add(LoadBalancerPending, Problem, condition.LastTransitionTime.Time, "it has no load balancer address, because "+cause, next)
		}
		if site := service.Labels[nodeconfig.SiteLabel]; o.nodesListed && !sites.Has(site) && !poolNamespaces.Has(service.Namespace) {
			add(ServiceSiteUnknown, Warning, time.Time{}, "no node is in its site "+site, "correct its label "+nodeconfig.SiteLabel+", or join a node to that site")
		}
	}
	return findings
}

// checkLANAddresses reports the nodes that cannot answer at a Service's LAN address.
func (o *observed) checkLANAddresses() (findings []Finding) {
	// After a rollback, nothing removes a node's condition.
	if !slices.ContainsFunc(o.services, func(s corev1.Service) bool { return s.Annotations[nodeconfig.LANAddressAnnotation] != "" }) {
		return nil
	}
	for i := range o.nodes {
		if c := trueCondition(&o.nodes[i], nodeconfig.LANAddressCondition); c != nil {
			findings = append(findings, newNodeFinding(LANAddressUnusable, &o.nodes[i], c.LastTransitionTime.Time, withDetail("it cannot answer at a LAN address", c.Message),
				"set the Service's annotation "+nodeconfig.LANAddressAnnotation+" to an address of the site's LAN that no device uses, and that DHCP does not assign"))
		}
	}
	return findings
}
