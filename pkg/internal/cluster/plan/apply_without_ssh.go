package plan

import (
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// NeedsSSH is the Needs of a change to a host, in a run that logs in to none. Such a run does not skip the change: it
// refuses the whole plan, because the other changes may depend on it.
const NeedsSSH = "SSH"

// ApplyWithoutSSH is Apply for a run that has observed no host. It assumes that each host is where the record says.
// It adds and removes none, and returns those changes in NeedSSH.
func ApplyWithoutSSH(request Request, observed *state.Observed) (*HostChanges, error) {
	stored, file := observed.Record, request.Clusterfile.Spec
	// A file without a CA hash has only the cluster's name, which a test cluster may have too.
	if !slices.ContainsFunc(state.ControlPlanes(file), func(h clusterfile.Host) bool { return stored.HostEntry(h.Address) != nil }) {
		return nil, failure.Refuse(fmt.Sprintf("%s: this file lists none of the kubeconfig's control planes (%s)", file.DefinedAt, addressList(state.ControlPlanes(stored.Spec))),
			"use the kubeconfig of this file's cluster; if the addresses have changed, apply the file over SSH, without --kubeconfig")
	}
	result := &HostChanges{Current: stored.Clone()}
	p := &planner{Observed: observed, result: result}
	if err := p.mergeClusterfile(request); err != nil {
		return nil, err
	}
	needSSH := func(address string, name stepid.Name, destructive bool) {
		result.NeedSSH = append(result.NeedSSH, Change{Host: address, ID: name.ID, Action: name.Text, Needs: NeedsSSH, Destructive: destructive})
	}
	desired := result.Desired
	for _, h := range desired.Spec.Hosts {
		switch entry := desired.HostEntry(h.Address); {
		case entry == nil:
			needSSH(h.Address, joinName(h, "at this address, or update the address of a known one"), false)
		case state.FindHost(file, h.Address) == nil:
		case !observed.Nodes[entry.Node].Joined:
			needSSH(h.Address, joinName(h, entry.Node+", whose Node is missing or has never reported its status"), false)
		case observed.Nodes[entry.Node].CordonedForRemoval:
			result.Uncordon = append(result.Uncordon, *entry)
		}
	}
	desired.Spec.Hosts = lists.Filter(desired.Spec.Hosts, func(h clusterfile.Host) bool { return desired.HostEntry(h.Address) != nil })
	for _, h := range stored.Spec.Hosts {
		if desired.HostEntry(h.Address) != nil {
			continue
		}
		node := stored.HostEntry(h.Address).Node
		name := stepid.RemoveNode.Named("drain and remove node " + node)
		if h.ControlPlane {
			name = stepid.RemoveControlPlane.Named("remove control plane " + node)
		}
		needSSH(h.Address, name, true)
	}
	return result, p.planScheduling(request)
}

func joinName(h clusterfile.Host, which string) stepid.Name {
	if h.ControlPlane {
		return stepid.JoinControlPlane.Named("join control plane " + which)
	}
	return stepid.JoinNode.Named("join node " + which)
}

// RequiresSSH reports whether any change needs SSH.
func (s *Summary) RequiresSSH() bool { return slices.ContainsFunc(s.Changes, needsSSH) }

func needsSSH(c Change) bool { return c.Needs == NeedsSSH }

// SSHRequiredError returns the error that refuses a plan and lists the changes that need SSH. next is the next step.
func (s *Summary) SSHRequiredError(next string) error {
	changes := lists.Map(lists.Filter(s.Changes, needsSSH), func(c Change) Change {
		c.Needs = ""
		return c
	})
	return failure.Permanent(&failure.List{Headline: "These changes need SSH. Nothing was changed.\n" + next, Problems: (&Summary{Changes: changes}).ByHost()})
}
