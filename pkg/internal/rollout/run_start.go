package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// runProgress is the progress of a PoolRun in one pool.
type runProgress struct {
	name string
	// pending are the Ready nodes that have yet to start, and offline counts the others.
	pending                    []*RunNode
	offline, active, succeeded int32
	hasStarted                 bool
	lastSuccess                time.Time
}

// observePools returns the run's pools that have nodes, in the order of its spec.
func (r *poolRun) observePools() (pools []*runProgress) {
	seen := sets.New[string]()
	for _, name := range r.Spec.Pools {
		// A node that joins later has a new operating system, for which the script was not written.
		nodes := lists.Filter(r.byPool[name], func(n *RunNode) bool { return !n.Created.After(r.CreationTimestamp.Time) })
		if seen.Has(name) || len(nodes) == 0 {
			continue
		}
		seen.Insert(name)
		p := &runProgress{name: name}
		for _, n := range nodes {
			r.addNode(p, n)
		}
		pools = append(pools, p)
	}
	return pools
}

func (r *poolRun) addNode(p *runProgress, n *RunNode) {
	status, started := r.Started[n.Name]
	p.hasStarted = p.hasStarted || started
	switch pending := r.isPending(n.Name); {
	case pending && !n.Ready:
		p.offline++
	case pending && (started || r.hasFailed(n)): // It goes first, because the others may be all that still works.
		p.pending = slices.Insert(p.pending, 0, n)
	case pending:
		p.pending = append(p.pending, n)
	case status.Phase.IsActive():
		p.active++
	case status.Phase == v1alpha1.NodeRunSucceeded:
		p.succeeded++
		if status.Since.After(p.lastSuccess) {
			p.lastSuccess = status.Since.Time
		}
	}
}

// waveLimit returns the size of the first wave that is larger than what has finished. So no wave number is stored, and
// an offline node or pool is replaced by the next one.
func waveLimit(sizes []intstr.IntOrString, finished, total int32) (limit int32, wave int) {
	for i := range sizes {
		if size := resolveIntOrPercent(&sizes[i], total); size > finished {
			return size, i
		}
	}
	return total, len(sizes)
}

// startPools continues the pools that have started, and then fills the current wave with others.
func (r *poolRun) startPools(pools []*runProgress) {
	var finished, inWave int32
	for _, p := range lists.Filter(pools, func(p *runProgress) bool { return p.hasStarted }) {
		switch soakEnd := p.lastSuccess.Add(r.Spec.Soak.Duration); {
		case r.startNodes(p) || p.active > 0:
			inWave++
		case p.succeeded == 0: // It is offline or blocked, and shows nothing about the script.
		case r.now.Before(soakEnd):
			inWave++
		default:
			finished++
		}
	}
	limit, _ := waveLimit(lists.Map(r.Spec.Waves, func(w v1alpha1.PoolWave) intstr.IntOrString { return w.UpTo }), finished, int32(len(pools)))
	for _, p := range lists.Filter(pools, func(p *runProgress) bool { return !p.hasStarted && len(p.pending) > 0 }) {
		if finished+inWave >= limit {
			if r.waits[v1alpha1.PhaseWaitingForWindow] == "" {
				r.wait(v1alpha1.PhaseSoaking, "the pools of this wave are soaking")
			}
			return
		}
		inWave += countIf(r.startNodes(p))
	}
}

// startNodes starts as many nodes as the pool allows. It reports whether one has started, or will without user action.
func (r *poolRun) startNodes(p *runProgress) (proceeds bool) {
	if len(p.pending) == 0 {
		return false
	}
	settings := r.Pool(p.name)
	s := newStrategy(settings.Strategy, settings.SubsetStrategy)
	if obstacle := r.poolObstacle(p.name, settings, s.window); obstacle.phase != "" {
		r.wait(obstacle.phase, obstacle.reason)
		return obstacle.phase != v1alpha1.PhaseBlocked
	}
	size := int32(len(r.byPool[p.name]))
	limit, index := waveLimit(lists.Map(s.waves, func(w v1alpha1.Wave) intstr.IntOrString { return w.UpTo }), p.succeeded, size)
	wave := s.waves[min(index, len(s.waves)-1)]
	freeInWave := limit - p.succeeded - p.active
	freeBudget := resolveIntOrPercent(s.budget.with(wave.MaxUnavailable, wave.MaxSurge).size, size) - r.usedBudget(p.name)
	for _, n := range p.pending {
		obstacle := r.startObstacle(n, r.Spec.Script.Reboot)
		switch {
		case obstacle.phase != "":
			r.wait(obstacle.phase, fmt.Sprintf("node %s cannot start: %s", n.Name, obstacle.reason))
			if obstacle.phase != v1alpha1.PhaseBlocked && r.hasFailed(n) { // No other node may start before it.
				return true
			}
			proceeds = proceeds || obstacle.phase != v1alpha1.PhaseBlocked
		case min(freeInWave, freeBudget) <= 0 || len(r.active) >= maxActiveRunNodes:
			r.wait(v1alpha1.PhaseProgressing, "pool "+p.name+" waits for nodes that are being updated, or are in another run")
			return true
		default:
			r.start(n)
			freeInWave, freeBudget, proceeds = freeInWave-1, freeBudget-1, true
		}
	}
	return proceeds
}

func (r *poolRun) poolObstacle(name string, settings RunPool, window *v1alpha1.Window) obstacle {
	if !settings.AllowsRemoteShell {
		return obstacle{v1alpha1.PhaseBlocked, describeRemoteShellOff(name)}
	}
	if window == nil {
		return obstacle{}
	}
	switch opens, err := windowStart(window, r.now); {
	case err != nil:
		return obstacle{v1alpha1.PhaseBlocked, fmt.Sprintf("pool %s: %v", name, err)}
	case r.now.Before(opens):
		return obstacle{v1alpha1.PhaseWaitingForWindow, fmt.Sprintf("the window of pool %s opens at %s", name, opens.UTC().Format(time.RFC3339))}
	}
	return obstacle{}
}

func describeRemoteShellOff(pool string) string { return "remoteShell is off in pool " + pool }

func (r *poolRun) start(n *RunNode) {
	r.active.Insert(n.Name)
	r.plan.Starts = append(r.plan.Starts, v1alpha1.NodeRunStatus{
		Node: n.Name, Pool: n.Pool, Retries: r.Spec.Retries, Phase: v1alpha1.NodeRunRunning, Since: metav1.NewTime(r.now.Truncate(time.Second)),
	})
}

func (r *poolRun) wait(phase v1alpha1.Phase, reason string) {
	if r.waits == nil {
		r.waits = map[v1alpha1.Phase]string{}
	}
	r.waits[phase] = cmp.Or(r.waits[phase], reason)
}
