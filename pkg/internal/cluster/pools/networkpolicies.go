package pools

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// noPool stands for the nodes that are in no pool.
const noPool = ""

func enforcesPolicies(template *corev1.PodTemplateSpec) bool {
	return template != nil && template.Spec.NodeSelector[render.NoNodeLabel] == "" && netpol.Enforces(&template.Spec)
}

// enforcingPools returns the pools whose pod network enforces NetworkPolicies, once the updates are made.
func enforcingPools(all []daemons.Daemon, pools []daemons.Pool, updates []*poolUpdate) sets.Set[string] {
	enforces := map[string]bool{}
	if d, err := daemons.FindByName(all, render.PodNetworkKey); err == nil {
		// A subset with an invalid patch has no template, and counts as not enforcing.
		template, _ := d.TemplateOf(defaultSubset(d))
		enforces[noPool] = enforcesPolicies(template)
		for _, class := range lists.Partition(pools, d.ClassOf) {
			template, _ = d.Template(class[0])
			for _, pool := range class {
				enforces[pool.Name] = enforcesPolicies(template)
			}
		}
	}
	for _, u := range lists.Filter(updates, replacesPodNetwork) {
		enforces[u.pool.Name] = enforcesPolicies(u.newTemplate)
	}
	return sets.New(lists.Filter(sets.KeySet(enforces).UnsortedList(), func(pool string) bool { return enforces[pool] })...)
}

func defaultSubset(d daemons.Daemon) apps.Subset {
	if subset := lists.Find(d.Spec.Subsets, func(s *apps.Subset) bool { return s.Name == apps.DefaultSubset }); subset != nil {
		return *subset
	}
	return apps.Subset{}
}

func replacesPodNetwork(u *poolUpdate) bool {
	return u.isDaemon() && u.replacesPods && u.key() == render.PodNetworkKey
}

// summarizeNetworkPolicies adds the policies that this apply begins to enforce. They may cut off a running workload, so
// they need confirmation. before has the unchanged daemons, and after those with their new base templates.
func (a *Applier) summarizeNetworkPolicies(ctx context.Context, summary *plan.Summary, before []daemons.Daemon, after poolsAndDaemons, updates []*poolUpdate) error {
	if !render.SupportsNetworkPolicy(a.Desired.Image) {
		return nil
	}
	starting := enforcingPools(after.clusterDaemons, after.pools, updates)
	if render.SupportsNetworkPolicy(a.Current.Image) {
		starting = starting.Difference(enforcingPools(before, after.pools, nil))
	}
	lines, err := describePoliciesIn(ctx, a.Session, starting)
	if err != nil {
		return fmt.Errorf("find the NetworkPolicies that would begin to be enforced: %w", err)
	}
	for _, line := range lines {
		summary.AddDestructive("", stepid.EnforceNetworkPolicy.Named("begin to enforce "+line))
	}
	return nil
}

// warnOfNetworkPolicies names the policies that an upgrade of pools begins to enforce.
func warnOfNetworkPolicies(ctx context.Context, s *session.Session, updates []*poolUpdate) {
	starting := sets.New[string]()
	for _, same := range lists.Partition(lists.Filter(updates, replacesPodNetwork), func(u *poolUpdate) *change { return u.change }) {
		if current, _ := same[0].daemon.Template(same[0].pool); enforcesPolicies(same[0].newTemplate) && !enforcesPolicies(current) {
			starting.Insert(poolNames(poolsOf(same))...)
		}
	}
	lines, err := describePoliciesIn(ctx, s, starting)
	if err != nil {
		s.Out.Warn("the new pod network enforces NetworkPolicies, and they cannot be listed: " + err.Error())
	}
	for _, line := range lines {
		s.Out.Warn("the new pod network begins to enforce " + line)
	}
}

func describePoliciesIn(ctx context.Context, s *session.Session, pools sets.Set[string]) ([]string, error) {
	if len(pools) == 0 {
		return nil, nil
	}
	policies, err := s.PoliciesToEnforce(ctx)
	if err != nil || len(policies) == 0 {
		return nil, err
	}
	var nodes corev1.NodeList
	if err := s.API.List(ctx, &nodes); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := s.API.List(ctx, &pods); err != nil {
		return nil, err
	}
	return describePolicies(netpol.Cover(policies, pods.Items), session.GroupByPool(nodes.Items), pools), nil
}

// describePolicies names the policies that select a pod in these pools. It includes those that select no pod at all,
// since a Job's may start there later. A per-pool application's policy has one line for all its namespaces.
func describePolicies(policies []netpol.Coverage, nodesIn map[string][]corev1.Node, pools sets.Set[string]) []string {
	nodes := sets.New[string]()
	for pool := range pools {
		nodes.Insert(lists.Map(nodesIn[pool], func(node corev1.Node) string { return node.Name })...)
	}
	policies = lists.Filter(policies, func(p netpol.Coverage) bool { return len(p.Nodes) == 0 || slices.ContainsFunc(p.Nodes, nodes.Has) })
	return lists.Map(lists.Partition(policies, func(p netpol.Coverage) string { return p.Name }), func(same []netpol.Coverage) string {
		namespaces := lists.Map(same, func(p netpol.Coverage) string { return p.Namespace })
		if len(same) == 1 {
			return "NetworkPolicy " + namespaces[0] + "/" + same[0].Name
		}
		return "NetworkPolicy " + same[0].Name + " in the namespaces " + ui.JoinTruncated(namespaces)
	})
}
