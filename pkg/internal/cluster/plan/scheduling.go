package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// SchedulingChange changes what may run on one control plane.
type SchedulingChange struct {
	// From is zero for a new host.
	From, To clusterfile.Host
	// TaintDiffers is true if the Node's taint contradicts To.
	TaintDiffers bool
}

// SetsTaint reports whether the control plane's taint is to be added or removed.
func (c SchedulingChange) SetsTaint() bool {
	return c.TaintDiffers || c.From.Schedulable != c.To.Schedulable
}

// planScheduling leaves out the skipped (unreachable or replaced) control planes, whose settings apply does not store.
func (p *planner) planScheduling(Request) error {
	result := p.result
	for _, h := range state.ControlPlanes(result.Desired.Spec) {
		change := SchedulingChange{From: *cmp.Or(state.FindHost(result.Current.Spec, h.Address), &clusterfile.Host{}), To: h}
		if entry := result.Desired.HostEntry(h.Address); entry != nil {
			change.TaintDiffers = p.Observed.Nodes[entry.Node].HasTaintDrift(h)
		}
		skipped := slices.ContainsFunc(result.Skipped, func(host failure.Problem) bool { return host.Where == h.Address })
		if !skipped && (change.SetsTaint() || change.From.Pool != h.Pool) {
			result.Scheduling = append(result.Scheduling, change)
		}
	}
	return nil
}

// AddScheduling adds the lines for a control plane with that node name. workloads are its pods that do not tolerate
// the control planes' taint.
func (s *Summary) AddScheduling(c SchedulingChange, node string, workloads []string) {
	address, host := c.To.Address, "control plane "+node
	switch {
	case !c.SetsTaint():
	case c.To.Schedulable && !c.From.Schedulable:
		s.AddDestructive(address, stepid.UntaintControlPlane.Named("begin to run workloads on "+host+", because it has the roles master and node"))
	case c.To.Schedulable:
		s.Add(address, stepid.UntaintControlPlane.Named("remove the NoSchedule taint from "+host+", because it has the roles master and node"))
	case len(workloads) == 0:
		s.Add(address, stepid.TaintControlPlane.Named("add the NoSchedule taint to "+host+", because it does not have the role node"))
	default:
		s.AddDestructive(address, stepid.TaintControlPlane.Named(fmt.Sprintf("add the NoSchedule taint to %s, because it does not have the role node; "+
			"it has %s (%s): those of daemons are deleted, and the others keep running, but their replacements need another node", host, ui.Count(len(workloads), "workload pod"), ui.JoinTruncated(workloads))))
	}
	switch {
	case c.From.Pool == c.To.Pool:
	case c.To.Pool == "":
		s.Add(address, stepid.ChangePool.Named("move "+host+" from pool "+c.From.Pool+" to no pool"))
	default:
		s.AddDestructive(address, stepid.ChangePool.Named("move "+host+" to pool "+c.To.Pool+", whose daemons can then run as root on it"))
		s.Notes = append(s.Notes, "releasers who are limited to some pools cannot release to pool "+c.To.Pool+" while "+host+" is in it.")
	}
}

// checkControlPlanePools repeats the Clusterfile's check with what the file leaves to the record: the settings of pools
// that it does not list, and the result of pool move.
func checkControlPlanePools(current, desired *state.Record) error {
	var problems []failure.Problem
	for _, h := range state.ControlPlanes(desired.Spec) {
		addProblem := func(text string) { problems = append(problems, failure.Problem{Where: h.Address, Text: text}) }
		var err error
		if h.Pool != "" {
			err = desired.Pool(h.Pool).CheckControlPlane(h)
		}
		previous := cmp.Or(state.FindHost(current.Spec, h.Address), &clusterfile.Host{})
		switch {
		case err != nil:
			addProblem(err.Error() + "\nyurtadm config export shows what commands such as pool move and pool create have set")
		// Pools and Nodes change in different stages, so the control plane would be in another site in between.
		case hasSite(current, h.Pool):
			addProblem("cannot join pool " + h.Pool + " in the run that removes the pool's site\nremove the site with one apply, and move the host with the next")
		case hasSite(desired, previous.Pool):
			addProblem("cannot leave pool " + previous.Pool + " in the run that gives the pool a site\nmove the host with one apply, and set the site with the next")
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return &failure.List{Headline: "These control planes cannot be in their pools. Nothing was changed.", Problems: problems}
}

func hasSite(r *state.Record, pool string) bool {
	return r.Pool(pool) != nil && r.Pool(pool).Site != ""
}

// compareRoles is for init, in which an omitted --schedulable means the current value.
func compareRoles(r *state.Record, requested *clusterfile.Cluster) (problems []failure.Problem) {
	roles := map[bool]string{false: "[master]", true: "[master, node]"}
	for _, h := range state.ControlPlanes(requested) {
		// DefinedAt is a position in a Clusterfile, and empty if the request comes from flags.
		current, given := state.FindHost(r.Spec, h.Address), h.Schedulable || requested.DefinedAt != ""
		if given && current != nil && current.ControlPlane && current.Schedulable != h.Schedulable {
			problems = append(problems, failure.Problem{Where: h.Address, Text: fmt.Sprintf("has the roles %s, not %s", roles[current.Schedulable], roles[h.Schedulable])})
		}
	}
	return problems
}

// withSavedScheduling gives a restore's control planes the roles and pools from the backup, which its Nodes have too. A
// host at a new address gets what all the backup's control planes have in common.
func withSavedScheduling(saved *state.Record, controlPlanes []clusterfile.Host) []clusterfile.Host {
	old := state.ControlPlanes(saved.Spec)
	common := old[0]
	for _, h := range old {
		if common.Schedulable = common.Schedulable && h.Schedulable; common.Pool != h.Pool {
			common.Pool = ""
		}
	}
	return lists.Map(controlPlanes, func(h clusterfile.Host) clusterfile.Host {
		from := cmp.Or(lists.Find(old, func(o *clusterfile.Host) bool { return o.Address == h.Address }), &common)
		h.Schedulable, h.Pool = from.Schedulable, from.Pool
		return h
	})
}
