package daemon

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// A daemon's node labels are named NodeLabelPrefix, its ID (which stands for its namespace and name), a dot, and one of
// these fields or a revision. Each revision has a DaemonSet, which selects the nodes that have the revision's label.
const (
	// The move label holds the progress of the node's update, in moveFormat. The pull labels hold the revision whose
	// images the node is pre-pulling, and the Unix time at which that began.
	moveField       = "move"
	pullLabelSuffix = "pull"
	pullSinceField  = "pull-since"
	// excludeAdoptedField excludes the node from the adopted DaemonSet (spec.targetRef). The admission policy also
	// uses this name. "taken" means that the daemon has taken the node over from that DaemonSet.
	excludeAdoptedField = "taken"
)

// moveFormat is the value of the move label: the format's version, then the move's stage, its destination, the Unix
// time of its last step, the new pod's restart count, and whether it is exempt from the budget. The number of restarts
// during this stage follows, unless it is 0. In the label, dots replace the spaces.
const moveFormat = "v1 %s %s %d %d %t"

func nodeLabel(id, field string) string { return v1alpha1.NodeLabelPrefix + id + "." + field }

// decodeDaemonStates returns the state of each daemon that has labels on a node, by ID. It assumes that each
// has adopted a DaemonSet: [rollout.AdoptedDaemonSet] is included unless the excludeAdoptedField label is set.
func decodeDaemonStates(labels map[string]string) map[string]rollout.State {
	var states map[string]rollout.State
	for key, value := range labels {
		name, ours := strings.CutPrefix(key, v1alpha1.NodeLabelPrefix)
		if !ours {
			continue
		}
		if states == nil {
			states = map[string]rollout.State{}
		}
		id, field, _ := strings.Cut(name, ".")
		state := states[id]
		switch field {
		case excludeAdoptedField:
			// The next loop handles this label.
		case moveField:
			state.Move = decodeMove(value)
		case pullLabelSuffix:
			state.Pull.Revision = value
		case pullSinceField:
			state.Pull.Since, _ = strconv.ParseInt(value, 10, 64)
		default:
			state.DaemonSets = append(state.DaemonSets, field)
		}
		states[id] = state
	}
	for id, state := range states {
		if _, taken := labels[nodeLabel(id, excludeAdoptedField)]; !taken {
			state.DaemonSets = append(state.DaemonSets, rollout.AdoptedDaemonSet)
		}
		slices.Sort(state.DaemonSets)
		states[id] = state
	}
	return states
}

// decodeMove treats an invalid value as a move without a destination, which counts against the budget
// until the planner has repaired it.
func decodeMove(value string) rollout.Move {
	var m rollout.Move
	_, err := fmt.Sscanf(strings.ReplaceAll(value, ".", " ")+" 0", moveFormat+" %d", &m.Stage, &m.To, &m.Since, &m.Restarts, &m.SkipsBudget, &m.RestartsInStage)
	// Settling is Moving on a node that had no old pod.
	if err != nil || !slices.Contains([]rollout.Stage{rollout.Moving, rollout.Settling, rollout.Removing, rollout.Soaking}, m.Stage) {
		return rollout.Move{Stage: rollout.Moving}
	}
	return m
}

// encodeState returns all the labels that a daemon must have on a node.
func encodeState(id string, adopted bool, state rollout.State) map[string]string {
	labels := map[string]string{}
	for _, daemonSet := range state.DaemonSets {
		if daemonSet != rollout.AdoptedDaemonSet {
			labels[nodeLabel(id, daemonSet)] = ""
		}
	}
	if adopted && !slices.Contains(state.DaemonSets, rollout.AdoptedDaemonSet) {
		labels[nodeLabel(id, excludeAdoptedField)] = ""
	}
	if m := state.Move; m.Stage != "" {
		value := fmt.Sprintf(moveFormat, m.Stage, m.To, m.Since, m.Restarts, m.SkipsBudget)
		if m.RestartsInStage > 0 {
			value += fmt.Sprintf(" %d", m.RestartsInStage)
		}
		labels[nodeLabel(id, moveField)] = strings.ReplaceAll(value, " ", ".")
	}
	if state.Pull.Revision != "" {
		labels[nodeLabel(id, pullLabelSuffix)] = state.Pull.Revision
		labels[nodeLabel(id, pullSinceField)] = strconv.FormatInt(state.Pull.Since, 10)
	}
	return labels
}

// labelChanges returns the merge patch that leaves a daemon with exactly the wanted labels.
func labelChanges(id string, current, wanted map[string]string) map[string]*string {
	changes := map[string]*string{}
	for key := range current {
		if _, stays := wanted[key]; !stays && strings.HasPrefix(key, nodeLabel(id, "")) {
			changes[key] = nil
		}
	}
	for key, value := range wanted {
		if old, exists := current[key]; !exists || old != value {
			changes[key] = &value
		}
	}
	return changes
}
