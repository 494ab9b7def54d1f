package pools

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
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
	if !render.SupportsNetworkPolicy(a.Desired.Image) || a.Desired.Record.Spec.Disables(feature.NetworkPolicy) {
		return nil
	}
	var policies networkingv1.NetworkPolicyList
	if err := a.Session.API.List(ctx, &policies); err != nil || len(policies.Items) == 0 {
		return err
	}
	kubeSystem, err := a.Session.ReadKubeSystem(ctx)
	if err != nil {
		return err
	}
	starting := enforcingPools(after.clusterDaemons, after.pools, updates)
	if render.SupportsNetworkPolicy(a.Current.Image) && !feature.NetworkPolicy.IsDisabled(kubeSystem.Labels) {
		starting = starting.Difference(enforcingPools(before, after.pools, nil))
	}
	lines, err := describePoliciesIn(ctx, a.Session, policies.Items, starting)
	if err != nil {
		return fmt.Errorf("find the NetworkPolicies that would begin to be enforced: %w", err)
	}
	addEnforcement(summary, lines)
	return nil
}

func addEnforcement(summary *plan.Summary, policies []string) {
	for _, policy := range policies {
		summary.AddDestructive("", stepid.EnforceNetworkPolicy.Named("begin to enforce "+policy))
	}
}

// ConfirmPoliciesFunc is called with the NetworkPolicies that an upgrade begins to enforce. An error cancels the upgrade.
type ConfirmPoliciesFunc func(policies []string) error

// ConfirmAsPlan asks about policies in the same way as apply does.
func ConfirmAsPlan(cluster string, confirm plan.ConfirmFunc) ConfirmPoliciesFunc {
	return func(policies []string) error {
		summary := plan.NewSummary(cluster)
		addEnforcement(summary, policies)
		return confirm(summary)
	}
}

// confirmNetworkPolicies asks about the policies that an upgrade of pools begins to enforce. A dry run only names them.
func (opts UpgradeOptions) confirmNetworkPolicies(ctx context.Context, s *session.Session, updates []*poolUpdate) error {
	starting := sets.New[string]()
	for _, same := range lists.Partition(lists.Filter(updates, replacesPodNetwork), func(u *poolUpdate) *classChange { return u.classChange }) {
		if current, _ := same[0].daemon.Template(same[0].pool); enforcesPolicies(same[0].newTemplate) && !enforcesPolicies(current) {
			starting.Insert(poolNames(poolsOf(same))...)
		}
	}
	if len(starting) == 0 {
		return nil
	}
	var lines []string
	policies, err := s.PoliciesToEnforce(ctx)
	if err == nil {
		lines, err = describePoliciesIn(ctx, s, policies, starting)
	}
	if err != nil {
		lines = []string{"all NetworkPolicies, which cannot be listed: " + err.Error()}
	}
	if len(lines) > 0 && !opts.DryRun {
		return opts.ConfirmNetworkPolicies(lines)
	}
	for _, line := range lines {
		s.Out.Warn("the new pod network begins to enforce " + line)
	}
	return nil
}

func describePoliciesIn(ctx context.Context, s *session.Session, policies []networkingv1.NetworkPolicy, pools sets.Set[string]) ([]string, error) {
	if len(pools) == 0 || len(policies) == 0 {
		return nil, nil
	}
	var nodes corev1.NodeList
	if err := s.API.List(ctx, &nodes); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := s.API.List(ctx, &pods); err != nil {
		return nil, err
	}
	return describePolicies(netpol.CoverageOf(policies, pods.Items), session.GroupByPool(nodes.Items), pools), nil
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
