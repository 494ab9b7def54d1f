package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
)

const (
	maxRollouts        = 30
	maxNodesPerRollout = 48
)

// The ID of a rollout is one of these prefixes and a name.
const (
	poolPrefix        = "pool:"
	subsetPrefix      = "subset:"
	poolRolloutPrefix = "poolrollout:"
)

// rollout is what one set of actions applies to: a pool, a daemon's subset that pools share, or a PoolRollout.
type rollout struct {
	ID, Title string
	// Pool is set for the rollout of one pool.
	Pool string
	// Parts are the daemons and applications that are unfinished or paused.
	Parts   []part
	Actions []action
}

// part is a daemon in one subset, or an application in one pool.
type part struct {
	Name   string
	Status apps.SubsetStatus
	Paused bool
	// Shared is set if the status also counts the nodes of other pools.
	Shared bool
	Nodes  truncatedList[nodeProgress]
}

// nodeProgress is one node's state in the rollout of a daemon.
type nodeProgress struct {
	Name, State string
	Health      status.Health
}

// wave is one step of a rollout.
type wave struct {
	Label, State string
	Health       status.Health
}

type rolloutsPage struct {
	*snapshot
	PoolRollouts []poolRollout
	Rollouts     truncatedList[rollout]
}

func (rolloutsPage) template() string { return "rollouts" }

func newRolloutsPage(_ *http.Request, s *snapshot) page {
	ids := truncate(s.unfinishedRollouts(), maxRollouts)
	p := rolloutsPage{snapshot: s, Rollouts: truncatedList[rollout]{lists.Map(ids.Items, s.findRollout), ids.More}}
	for _, object := range s.objects.PoolRollouts {
		if r := s.newPoolRollout(object); len(r.PoolsByPhase) > 0 {
			p.PoolRollouts = append(p.PoolRollouts, r)
		}
	}
	slices.SortStableFunc(p.PoolRollouts, func(a, b poolRollout) int {
		return compareHealth(healthOfPhase(a.Status.Phase), healthOfPhase(b.Status.Phase))
	})
	return p
}

// unfinishedRollouts returns the IDs of pools and shared subsets, the most urgent first. It leaves out the pools that
// wait for their wave.
func (s *snapshot) unfinishedRollouts() []string {
	worst := map[string]status.Health{}
	add := func(id string, phase apps.Phase) {
		if health := healthOfPhase(phase); phase != apps.PhaseWaitingForPoolWave && compareHealth(health, cmp.Or(worst[id], status.HealthOK)) < 0 {
			worst[id] = health
		}
	}
	for _, d := range s.objects.Daemons {
		for _, subset := range d.Status.Subsets {
			pool, isListed := apps.ListedPoolOf(subset.Name)
			if !isListed {
				pool = cmp.Or(d.Spec.Subset(subset.Name), &apps.Subset{}).Pool
			}
			// A subset can also select some nodes of one pool.
			if t := s.findPool(pool); t != nil && (isListed || d.SubsetName(t.pool()) == subset.Name) {
				add(poolPrefix+pool, subset.Phase)
			} else {
				add(subsetPrefix+d.Key()+" "+subset.Name, subset.Phase)
			}
		}
	}
	for _, t := range s.summaries {
		for _, application := range t.Applications {
			add(poolPrefix+t.Name, application.Phase)
		}
	}
	return slices.SortedFunc(maps.Keys(worst), func(a, b string) int { return cmp.Or(compareHealth(worst[a], worst[b]), cmp.Compare(a, b)) })
}

// findRollout returns an empty rollout for an unknown ID.
func (s *snapshot) findRollout(id string) rollout {
	if name, isPool := strings.CutPrefix(id, poolPrefix); isPool {
		if t := s.findPool(name); t != nil {
			return s.rolloutOfPool(*t)
		}
	}
	for _, object := range s.objects.PoolRollouts {
		if id == poolRolloutPrefix+object.Name {
			return s.newPoolRollout(object).rollout
		}
	}
	for _, d := range s.objects.Daemons {
		if subset, isOfDaemon := strings.CutPrefix(id, subsetPrefix+d.Key()+" "); isOfDaemon && d.Status.Subset(subset) != nil {
			return s.rolloutOfSubset(id, d, *d.Status.Subset(subset))
		}
	}
	return rollout{}
}

func (s *snapshot) rolloutOfPool(t poolSummary) rollout {
	r, pool := rollout{ID: poolPrefix + t.Name, Title: t.Name, Pool: t.Name}, t.pool()
	var parts []part
	for _, d := range s.objects.Daemons {
		if subset := d.SubsetStatus(pool); subset != nil {
			parts = append(parts, part{d.Name, *subset, d.IsPaused(pool), !d.HasPoolSubset(pool), s.progressOf(d, subset, s.nodesIn[t.Name])})
		}
	}
	for _, application := range s.objects.Applications {
		if release := application.SubsetStatus(pool); release != nil {
			parts = append(parts, part{Name: application.Name, Status: *release, Paused: application.Settings(pool).Paused})
		}
	}
	r.Parts = lists.Filter(parts, func(p part) bool { return p.Paused || p.Status.Phase != apps.PhaseDone })
	r.Actions = s.allowedActions(actionsFor(parts, "pool "+t.Name), []daemons.Pool{pool}, pools.Scope{})
	return r
}

func (s *snapshot) rolloutOfSubset(id string, d daemons.Daemon, subset apps.SubsetStatus) rollout {
	var nodes []*corev1.Node
	for i := range s.objects.Nodes {
		nodes = append(nodes, &s.objects.Nodes[i])
	}
	using := lists.Filter(s.objects.Pools, func(pool daemons.Pool) bool { return d.SubsetName(pool) == subset.Name })
	r := rollout{ID: id, Title: "Subset " + subset.Name + " of " + d.Key(), Parts: []part{{Name: d.Name, Status: subset, Nodes: s.progressOf(d, &subset, nodes)}}}
	// Pause and undo would give each pool a subset of its own. The page of a pool offers them.
	approveOrResume := lists.Filter(actionsFor(r.Parts, "the subset "+subset.Name), func(a action) bool { return a.Name == management.Approve || a.Name == management.Resume })
	r.Actions = s.allowedActions(approveOrResume, using, pools.Scope{Daemon: d.Key()})
	return r
}

// actionsFor returns the actions that would change these parts.
func actionsFor(parts []part, where string) (actions []action) {
	add := func(name management.RolloutAction, format string, applies func(part) bool, describe func(part) string) {
		if affected := lists.Filter(parts, applies); len(affected) > 0 {
			actions = append(actions, action{Name: name, Question: fmt.Sprintf(format, where, strings.Join(lists.Map(affected, describe), ", "))})
		}
	}
	name := func(p part) string { return p.Name }
	target := func(p part) string { return p.Name + " " + p.Status.TargetVersion }
	add(management.Approve, "Approve %[2]s in %[1]s?", func(p part) bool { return p.Status.Phase == apps.PhaseWaitingForApproval }, func(p part) string {
		if p.Shared {
			return fmt.Sprintf("wave %d of %s for all pools of the subset %s, and so", p.Status.Wave, target(p), p.Status.Name)
		}
		return fmt.Sprintf("wave %d of %s", p.Status.Wave, target(p))
	})
	add(management.Resume, "Resume or retry %[2]s in %[1]s?", func(p part) bool { return p.Paused || p.Status.TargetFailed() || p.Status.Phase == apps.PhaseFailed }, target)
	add(management.Pause, "Pause %[2]s in %[1]s?", func(p part) bool { return !p.Paused }, name)
	add(management.Undo, "Roll back the last upgrade of %s, whose versions are now %s?", func(p part) bool { return !p.Shared }, target)
	return actions
}

// allowedActions returns the actions with their pools and scope set, or none if the user may not run them or the
// snapshot is stale.
func (s *snapshot) allowedActions(actions []action, selected []daemons.Pool, scope pools.Scope) []action {
	if s.Err != nil || !s.User.mayChange(selected) {
		return nil
	}
	return lists.Map(actions, func(a action) action { return action{a.Name, a.Question, selected, scope} })
}

// progressOf returns the state of those nodes that are in an unfinished subset, the worst first.
func (s *snapshot) progressOf(d daemons.Daemon, subset *apps.SubsetStatus, nodes []*corev1.Node) truncatedList[nodeProgress] {
	if subset.Phase == apps.PhaseDone {
		return truncatedList[nodeProgress]{}
	}
	var all []nodeProgress
	id := d.ID() // The daemon's short identifier in the labels of its pods.
	for _, node := range nodes {
		poolLabels := apps.PoolLabels{}
		if t := s.findPool(poolOf(node)); t != nil {
			poolLabels[t.Name] = t.Labels
		}
		if name, _ := d.Spec.SubsetOf(node, poolLabels); name == subset.Name {
			state, health := stateInRollout(node, lists.Filter(s.podsOn[node.Name], func(pod *corev1.Pod) bool { return pod.Labels[apps.DaemonLabel] == id }), subset)
			all = append(all, nodeProgress{node.Name, state, health})
		}
	}
	slices.SortStableFunc(all, func(a, b nodeProgress) int { return compareHealth(a.Health, b.Health) })
	return truncate(all, maxNodesPerRollout)
}

func stateInRollout(node *corev1.Node, pods []*corev1.Pod, subset *apps.SubsetStatus) (string, status.Health) {
	if problem := lists.Find(slices.Concat(subset.FailedNodes, subset.BlockedNodes), func(p *apps.NodeProblem) bool { return p.Name == node.Name }); problem != nil {
		return problem.Reason, status.HealthProblem
	}
	target := lists.Filter(pods, func(pod *corev1.Pod) bool { return pod.Labels[apps.RevisionLabel] == subset.TargetRevision })
	switch {
	case kube.NodeReadyCondition(node).Status == corev1.ConditionUnknown:
		return "offline", status.HealthWarning
	case len(target) > 0 && kube.CheckPodReady(target[0]) == nil:
		return "runs " + subset.TargetVersion, status.HealthOK
	case len(target) > 0:
		return "starting " + subset.TargetVersion, status.HealthUpdating
	case len(pods) == 0:
		return "no pod", status.HealthWaiting
	}
	return "not updated", status.HealthWaiting
}

// Waves returns nothing once the target revision is stable.
func (p part) Waves() (waves []wave) {
	if p.Status.Wave == 0 {
		return nil
	}
	for number := int32(1); number <= p.Status.Waves; number++ {
		waves = append(waves, newWave(fmt.Sprint("Wave ", number), number, p.Status.Wave, p.Status.Phase))
	}
	return waves
}

func newWave(label string, number, current int32, phase apps.Phase) wave {
	switch {
	case number < current:
		return wave{label, "passed", status.HealthOK}
	case number == current:
		return wave{label, describePhase(phase), healthOfPhase(phase)}
	}
	return wave{label, "not started", status.HealthWaiting}
}
