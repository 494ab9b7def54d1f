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

func askAPIServers(ctx context.Context, s *session.Session) []ControlPlaneStatus {
	planes := state.ControlPlanes(s.Stored.Spec)
	all := make([]ControlPlaneStatus, len(planes))
	var wg sync.WaitGroup
	for i, plane := range planes {
		wg.Go(func() {
			err := s.API.Ready(ctx, session.APIServerURL(s.Route(ctx, plane)))
			all[i] = ControlPlaneStatus{Node: s.Stored.Member(plane.Address).Node, Address: plane.Address, Ready: err == nil, Problem: failure.FirstLine(err)}
		})
	}
	wg.Wait()
	return all
}

// askEtcd takes the list of members from any that answers, and each one's health from itself.
func (o *observed) askEtcd(ctx context.Context, planes []*session.Host) {
	views, errs := make([]*etcd.View, len(planes)), make([]error, len(planes))
	var wg sync.WaitGroup
	for i, h := range planes {
		if errs[i] = h.Has.Err; h.Has.Err == nil {
			wg.Go(func() { views[i], errs[i] = etcd.Ask(ctx, h.Conn) })
		}
	}
	wg.Wait()

	members := map[string]EtcdMemberStatus{}
	o.databases = map[string]etcd.Database{}
	for i, h := range planes {
		own := EtcdMemberStatus{Name: o.record.Member(h.Address).Node, Unknown: h.Has.Err != nil, Problem: failure.FirstLine(errs[i])}
		if view := views[i]; view != nil {
			own.Version, own.Problem, own.Healthy, own.Leader = view.Version, view.Problem, view.Problem == "", view.Leader == view.Self
			o.databases[own.Name], o.noSpace = view.Database, o.noSpace || view.NoSpace
		}
		members[own.Name] = own
	}
	if view := cmp.Or(views...); view != nil {
		for _, listed := range view.Members {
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

func (o *observed) checkEtcd() (found []Finding) {
	const (
		makeRoom  = "delete objects, or raise " + etcd.QuotaFlag + " in the Clusterfile"
		freeSpace = "run yurtadm apply, which compacts and defragments etcd; if that frees too little, " + makeRoom
	)
	if o.noSpace {
		found = append(found, Finding{Code: EtcdNoSpace, Severity: Problem, Cause: "etcd has reached its quota, and refuses writes (alarm NOSPACE)", NextStep: freeSpace})
	}
	for _, member := range o.etcdMembers {
		add := func(code Code, cause, next string) {
			found = append(found, Finding{Code: code, Severity: Problem, Node: member.Name, Cause: cause, NextStep: next})
		}
		switch {
		case member.Unknown:
			add(CheckFailed, fmt.Sprintf("cannot log in to %s to ask its etcd: %s", member.Name, member.Problem), loginNextStep)
		case !member.Healthy:
			add(EtcdMemberUnhealthy, fmt.Sprintf("etcd on %s: %s", member.Name, member.Problem),
				"see its log in /var/log/pods on the host; yurtadm apply repairs or replaces a control plane")
		}
		if db := o.databases[member.Name]; db.NearQuota() {
			next := freeSpace
			if !o.noSpace && !db.NearQuotaOnlyByFreePages() {
				next = "before etcd refuses writes, " + makeRoom
			}
			add(EtcdNearQuota, fmt.Sprintf("etcd on %s has %s of its quota of %s, and %s is in use", member.Name, ui.Bytes(db.Size), ui.Bytes(db.Quota), ui.Bytes(db.InUse)), next)
		}
	}
	return found
}

func (o *observed) checkAPIServers() (found []Finding) {
	for _, plane := range o.apiServers {
		if !plane.Ready {
			found = append(found, Finding{
				Code: APIServerNotReady, Severity: Problem, Node: plane.Node, Cause: fmt.Sprintf("the API server on %s: %s", plane.Node, plane.Problem),
				NextStep: "check that the host is on, then see its log in /var/log/pods",
			})
		}
	}
	return found
}
