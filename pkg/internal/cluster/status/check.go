package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// faultGracePeriod is how long a fault, such as a node that is not Ready, may last before it is reported as a problem.
const faultGracePeriod = time.Minute

// Check inspects the cluster. Problems, and checks that could not be run, are part of the result. It fails
// only if the API is unreachable, and then still returns what it read from the hosts.
func Check(ctx context.Context, s *session.Session) (*Status, error) {
	o, err := observe(ctx, s)
	return o.status(), cmp.Or(err, ctx.Err())
}

// Recheck is Check for status --watch: it reads the cluster record again, and retries unreachable hosts. An
// unreachable API is reported as a finding.
func Recheck(ctx context.Context, s *session.Session) *Status {
	s.RetryUnreachable()
	recordErr := s.ReadRecord(ctx)
	o, apiErr := observe(ctx, s)
	if apiErr == nil { // The other checks have used the record that was read last.
		o.addCheckFailure("the cluster record", recordErr)
	}
	return o.status()
}

func (o *observed) status() *Status {
	findings := o.findings()
	result := &Status{
		APIVersion: "yurtadm.io/v1alpha1", Kind: "ClusterStatus",
		ControlPlanes: append([]ControlPlaneStatus{}, o.apiServers...), Etcd: append([]EtcdMemberStatus{}, o.etcdMembers...),
		Pools: o.poolStatus(), Nodes: nodeStatus(o.nodes),
		Findings: lists.Filter(append([]Finding{}, findings...), func(f Finding) bool { return f.Severity != transient }),
		Problems: describe(findings, Problem), Warnings: describe(findings, Warning), Transient: describe(findings, transient),
	}
	result.TransientFindings = lists.Filter(findings, func(f Finding) bool { return f.Severity == transient })
	if o.record != nil {
		result.Name, result.Image = o.record.Spec.Name, imageStatus(&o.record.Image)
	}
	return result
}

// findings runs every check. Causes come before their effects, and problems before warnings.
func (o *observed) findings() []Finding {
	all := slices.Concat(
		o.checkEtcd(), o.checkAPIServers(), o.checkRecord(), o.checkImageStores(), o.checkMissingFromCluster(), o.checkRetired(),
		o.checkNodes(), o.checkDeadNodes(), o.checkSplitSites(), o.checkControlPlaneTaints(), o.checkAddressConflicts(), o.checkAddressConditions(), o.checkPortFilters(), o.checkClocks(),
		o.checkHostNetworks(), o.checkHostSettings(), o.checkNetworkPolicies(), o.checkServices(), o.checkLANAddresses(), o.checkKubelets(), o.checkHosts(),
		o.checkApplications(), o.checkPoolRollouts(), o.checkRollouts(), o.checkPoolRuns(), o.checkPrograms(), o.checkSafetyFixes(), o.checkPods(), o.checkDownloads(), o.checkVolumeClaims(), o.checkLocalVolumes(),
		o.checkMetrics(), o.checkRemoteAccess(), o.checkMaintenance(), o.checkHistory(), o.checkCertificates(), o.checkOfflineNodeCertificates(), o.failedChecks,
	)
	// The severities sort alphabetically: problem, transient, warning.
	slices.SortStableFunc(all, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return all
}

// isPastFaultGracePeriod reports whether a state that began at that time is no longer transient.
func (o *observed) isPastFaultGracePeriod(since time.Time) bool {
	return o.now.Sub(since) >= faultGracePeriod
}
