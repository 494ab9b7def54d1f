package status

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// listNetworkPolicies needs the pods. Another pod network's policies are not checked.
func (o *observed) listNetworkPolicies(ctx context.Context, s *session.Session) (err error) {
	if lists.Find(o.pods, func(pod *corev1.Pod) bool { return netpol.IsPodNetwork(&pod.Spec) }) != nil {
		o.networkPolicies, err = s.PoliciesToEnforce(ctx)
	}
	return err
}

// checkNetworkPolicies reports the nodes that fail to enforce policies, and those that ignore a policy for their pods.
func (o *observed) checkNetworkPolicies() (findings []Finding) {
	hasPodNetwork, enforces := sets.New[string](), sets.New[string]()
	for i := range o.pods {
		if pod := &o.pods[i]; pod.DeletionTimestamp == nil && netpol.IsPodNetwork(&pod.Spec) {
			if hasPodNetwork.Insert(pod.Spec.NodeName); netpol.Enforces(&pod.Spec) {
				enforces.Insert(pod.Spec.NodeName)
			}
		}
	}
	policiesOn := map[string][]netpol.Coverage{}
	for _, policy := range netpol.CoverageOf(o.networkPolicies, o.pods) {
		for _, node := range policy.Nodes {
			policiesOn[node] = append(policiesOn[node], policy)
		}
	}
	for i := range o.nodes {
		node := &o.nodes[i]
		problem := trueCondition(node, nodeconfig.PolicyCondition)
		policies := policiesOn[node.Name]
		isOverdue := slices.ContainsFunc(policies, func(p netpol.Coverage) bool { return o.isPastFaultGracePeriod(p.CreationTimestamp.Time) })
		switch {
		case enforces.Has(node.Name) && problem != nil: // After a rollback, nothing removes the condition.
			findings = append(findings, newNodeFinding(NetworkPolicyFailing, node, problem.LastTransitionTime.Time,
				withDetail("the current NetworkPolicies are not enforced", problem.Message), "read the log of the node's pod-network pod"))
		case len(policies) == 0 || !hasPodNetwork.Has(node.Name):
		case !enforces.Has(node.Name):
			scope := "--all"
			if o.isPinned(poolOf(node)) {
				scope = "--pool " + poolOf(node)
			}
			findings = append(findings, newIgnoredPolicyFinding(node, policies, "its pod network does not enforce policies",
				"run yurtadm upgrade "+scope+" with an image from this yurtadm version"))
		case node.Annotations[nodeconfig.PolicyAnnotation] == "" && isOverdue:
			findings = append(findings, newIgnoredPolicyFinding(node, policies, "the daemon controller has written no rules for its site",
				"run yurtadm upgrade --all with an image from this yurtadm version, or read the log of yurt-daemon-controller"))
		}
	}
	return findings
}

func newIgnoredPolicyFinding(node *corev1.Node, policies []netpol.Coverage, reason, next string) Finding {
	names := lists.Map(policies, func(p netpol.Coverage) string { return p.Namespace + "/" + p.Name })
	f := newNodeFinding(NetworkPolicyIgnored, node, time.Time{}, "NetworkPolicy "+ui.JoinTruncated(names)+" is ignored, because "+reason, next)
	f.Severity, f.groupKey = Warning, reason
	return f
}
