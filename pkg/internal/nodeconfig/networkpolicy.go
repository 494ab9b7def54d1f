package nodeconfig

const (
	// PolicyNamespace has a ConfigMap with the NetworkPolicy rules of each site.
	PolicyNamespace = "yurtadm-network-policy"
	// PolicyAnnotation of a Node names its site's ConfigMap. A node without it sends no request for rules.
	PolicyAnnotation = "yurtadm.io/network-policy-rules"
	// PolicyFlag is the flag with which "yurt-node network" enforces those rules.
	PolicyFlag = "network-policy"

	// PolicyCondition is set on a Node only while it has a problem with its rules. Its reasons follow.
	PolicyCondition = "NetworkPolicyProblem"
	// PolicyRulesUnavailable means that the node does not have its site's current rules.
	PolicyRulesUnavailable = "RulesUnavailable"
	// PolicyRulesNotApplied means that the rules could not be written to nftables, or to the disk.
	PolicyRulesNotApplied = "RulesNotApplied"
)
