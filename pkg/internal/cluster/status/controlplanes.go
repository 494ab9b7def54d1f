package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func observeAPIServers(ctx context.Context, s *session.Session) []ControlPlaneStatus {
	controlPlanes := state.ControlPlanes(s.StoredRecord.Spec)
	all := make([]ControlPlaneStatus, len(controlPlanes))
	var wg sync.WaitGroup
	for i, controlPlane := range controlPlanes {
		wg.Go(func() {
			err := s.API.CheckReady(ctx, session.APIServerURL(s.ResolveSSHTarget(ctx, controlPlane)))
			all[i] = ControlPlaneStatus{Node: s.StoredRecord.HostEntry(controlPlane.Address).Node, Address: controlPlane.Address, Ready: err == nil, Problem: failure.FirstLine(err)}
		})
	}
	wg.Wait()
	return all
}

// observeEtcd reads the member list from any reachable member, and each member's health from that member.
func (o *observed) observeEtcd(ctx context.Context, controlPlanes []*session.Host) {
	statuses, errs := make([]*etcd.MemberStatus, len(controlPlanes)), make([]error, len(controlPlanes))
	var wg sync.WaitGroup
	for i, h := range controlPlanes {
		if errs[i] = h.Observed.Err; h.Observed.Err == nil {
			wg.Go(func() { statuses[i], errs[i] = etcd.GetStatus(ctx, h.Conn) })
		}
	}
	wg.Wait()

	members := map[string]EtcdMemberStatus{}
	o.etcdDatabases = map[string]etcd.Database{}
	for i, h := range controlPlanes {
		own := EtcdMemberStatus{Name: o.record.HostEntry(h.Address).Node, Unknown: h.Observed.Err != nil, Problem: failure.FirstLine(errs[i])}
		if reported := statuses[i]; reported != nil {
			own.Version, own.Problem, own.Healthy, own.Leader = reported.Version, reported.Problem, reported.Problem == "", reported.LeaderID == reported.MemberID
			o.etcdDatabases[own.Name], o.etcdOutOfSpace = reported.Database, o.etcdOutOfSpace || reported.NoSpace
		}
		members[own.Name] = own
	}
	if reported := cmp.Or(statuses...); reported != nil {
		for _, listed := range reported.Members {
			member, known := members[listed.Name]
			if !known {
				member = EtcdMemberStatus{Name: listed.Name, Problem: "not one of the cluster's control planes"}
			}
			member.Voting = !listed.Learner
			members[listed.Name] = member
		}
	}
	o.etcdMembers = slices.SortedFunc(maps.Values(members), func(a, b EtcdMemberStatus) int { return cmp.Compare(a.Name, b.Name) })
}

func (o *observed) checkEtcd() (findings []Finding) {
	const (
		makeRoom  = "delete objects, or raise " + etcd.QuotaFlag + " in the Clusterfile"
		freeSpace = "run yurtadm apply, which compacts and defragments etcd; if that frees too little, " + makeRoom
	)
	if o.etcdOutOfSpace {
		findings = append(findings, Finding{Code: EtcdNoSpace, Severity: Problem, Cause: "etcd has reached its quota, and rejects writes (alarm NOSPACE)", NextStep: freeSpace})
	}
	for _, member := range o.etcdMembers {
		add := func(code Code, cause, next string) {
			findings = append(findings, Finding{Code: code, Severity: Problem, Node: member.Name, Cause: cause, NextStep: next})
		}
		switch {
		case member.Unknown:
			add(CheckFailed, fmt.Sprintf("cannot log in to %s to check its etcd member: %s", member.Name, member.Problem), loginNextStep)
		case !member.Healthy:
			add(EtcdMemberUnhealthy, fmt.Sprintf("etcd on %s: %s", member.Name, member.Problem),
				"see the etcd log in /var/log/pods on the host; yurtadm apply repairs or replaces a control plane")
		}
		if db := o.etcdDatabases[member.Name]; db.IsNearQuota() {
			next := freeSpace
			if !o.etcdOutOfSpace && !db.IsNearQuotaFromFragmentation() {
				next = "before etcd starts to reject writes, " + makeRoom
			}
			add(EtcdNearQuota, fmt.Sprintf("the etcd database on %s is near its quota: size %s, quota %s, in use %s", member.Name, ui.Bytes(db.Size), ui.Bytes(db.Quota), ui.Bytes(db.InUse)), next)
		}
	}
	return findings
}

func (o *observed) checkAPIServers() (findings []Finding) {
	for _, controlPlane := range o.apiServers {
		if !controlPlane.Ready {
			findings = append(findings, Finding{
				Code: APIServerNotReady, Severity: Problem, Node: controlPlane.Node, Cause: fmt.Sprintf("the API server on %s: %s", controlPlane.Node, controlPlane.Problem),
				NextStep: "check that the host is running, then see the kube-apiserver log in /var/log/pods",
			})
		}
	}
	return findings
}
