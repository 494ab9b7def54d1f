package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// maxActiveRunNodes limits the nodes of all PoolRuns together, because the controller polls the pods of each.
const maxActiveRunNodes = 500

// RunsInput is everything that the plan of the PoolRuns depends on. PlanRuns does not modify it.
type RunsInput struct {
	// Runs are oldest first. They are planned together, because they share budgets, sites and etcd.
	Runs []Run
	// Nodes are all the cluster's nodes, in the order in which they start within a pool.
	Nodes []RunNode
	// Pool returns a pool's settings. It is called only for pools that have work left.
	Pool func(name string) RunPool
	// ClusterLocked is whether a command holds the cluster lock, and so may restart an etcd member at any moment.
	ClusterLocked bool
	// LeaderSince is when the caller began to observe the cluster.
	LeaderSince time.Time
}

// Run is a PoolRun with the nodes that it has started, by name.
type Run struct {
	*v1alpha1.PoolRun
	Started map[string]v1alpha1.NodeRunStatus
}

// RunPool has the settings of a pool.
type RunPool struct {
	AllowsRemoteShell bool
	// These are the strategies of the daemon "programs" and of its subset for the pool. The latter may be nil.
	Strategy, SubsetStrategy *v1alpha1.Strategy
}

// RunNode is the observed state of one node.
type RunNode struct {
	Name, Pool, Site, BootID string
	Created                  time.Time
	Ready                    bool
	// ReadyChangedAt and LeaseFreshUntil are as in [Node].
	ReadyChangedAt, LeaseFreshUntil time.Time
	// Moving is whether a daemon is being updated on it.
	Moving bool
	// EtcdReady is whether a control plane's etcd member is ready.
	ControlPlane, EtcdReady bool

	// Pod and UnreadyWorkloads are needed only while the node is active in a run.
	Pod              RunPod
	UnreadyWorkloads []string
}

// RunPod is the observed state of the pod that runs a node's script, or reboots it.
type RunPod struct {
	// Result is nil until the script has ended.
	Result *ScriptResult
	// Problem is why the pod does not run. KeepsFailing is whether it keeps failing.
	Problem      string
	KeepsFailing bool
}

// ScriptResult has an exit status, or else an error.
type ScriptResult struct {
	ExitStatus    *int32
	Error, BootID string
	Output        []byte
}

// RunPlan is what to do now for one PoolRun.
type RunPlan struct {
	Status v1alpha1.PoolRunStatus
	// Changed are the new statuses of active nodes. Starts may depend on those of any run, so store them all first.
	Changed []v1alpha1.NodeRunStatus
	// Starts are the nodes to start. Each is valid only if its Node has not changed since it was observed.
	Starts []v1alpha1.NodeRunStatus
}

// PlanRuns returns the next step of each of in.Runs. Deadlines and windows pass without an event, so the caller polls.
func PlanRuns(in RunsInput, now time.Time) []RunPlan {
	c := newRunCluster(in, now)
	runs := lists.Map(in.Runs, func(run Run) *poolRun {
		return &poolRun{runCluster: c, Run: Run{run.PoolRun, maps.Clone(run.Started)}}
	})
	for _, r := range runs {
		r.continueNodes()
	}
	return lists.Map(runs, (*poolRun).finishPlan)
}

// poolRun is one PoolRun during one plan. Its Started includes the plan's changes.
type poolRun struct {
	*runCluster
	Run
	plan RunPlan
	// waits has the first reason for which nodes cannot start, by the phase that describes it.
	waits map[v1alpha1.Phase]string
}

func (r *poolRun) continueNodes() {
	for _, name := range r.namesIn(v1alpha1.NodeRunPhase.IsActive) {
		if next := r.continueNode(r.Started[name]); !equality.Semantic.DeepEqual(next, r.Started[name]) {
			r.Started[name], r.plan.Changed = next, append(r.plan.Changed, next)
		}
	}
}

// namesIn returns the sorted names of the started nodes whose phase matches.
func (r *poolRun) namesIn(matches func(v1alpha1.NodeRunPhase) bool) (names []string) {
	for name, status := range r.Started {
		if matches(status.Phase) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// isPending reports whether a node has yet to start, or to start again after a retry.
func (r *poolRun) isPending(node string) bool {
	status, started := r.Started[node]
	return !started || (status.Phase == v1alpha1.NodeRunFailed && status.Retries < r.Spec.Retries)
}

func (r *poolRun) finishPlan() RunPlan {
	status := &r.plan.Status
	if r.Status.Phase == v1alpha1.PhaseDone { // A node that moves into one of its pools does not start it again.
		*status = *r.Status.DeepCopy()
	} else {
		status.Conditions = slices.Clone(r.Status.Conditions)
		r.planNodes()
	}
	status.ObservedGeneration = r.Generation
	setConditions(&status.Conditions, status.Phase, status.Message, r.Generation, r.now)
	return r.plan
}

func (r *poolRun) planNodes() {
	status, pools := &r.plan.Status, r.observePools()
	failed := slices.DeleteFunc(r.namesIn(func(p v1alpha1.NodeRunPhase) bool { return p == v1alpha1.NodeRunFailed }), r.isPending)
	if len(failed) == 0 && !r.Spec.Stopped {
		r.startPools(pools)
	}
	active := r.namesIn(v1alpha1.NodeRunPhase.IsActive)
	status.Succeeded = int32(len(r.namesIn(func(p v1alpha1.NodeRunPhase) bool { return p == v1alpha1.NodeRunSucceeded })))
	status.Failed, status.Active = int32(len(failed)), int32(len(active)+len(r.plan.Starts))
	status.Desired = status.Succeeded + status.Failed + int32(len(active))
	for _, p := range pools {
		status.Offline += p.offline
		status.Desired += p.offline + int32(len(p.pending))
	}
	status.Phase, status.Message = r.describe(failed, active)
}

func (r *poolRun) describe(failed, active []string) (v1alpha1.Phase, string) {
	status := &r.plan.Status
	switch {
	case status.Succeeded == status.Desired:
		return v1alpha1.PhaseDone, "succeeded on " + formatNodeCount(status.Succeeded)
	case r.Spec.Stopped:
		return v1alpha1.PhaseStopped, "stopped, with " + formatNodeCount(status.Active) + " still active"
	case len(failed) > 0:
		return v1alpha1.PhaseFailed, fmt.Sprintf("failed on %s, such as %s (%s)", formatNodeCount(status.Failed), failed[0], r.Started[failed[0]].Message)
	case len(active) > 0:
		first := r.Started[active[0]]
		return v1alpha1.PhaseProgressing, fmt.Sprintf("waiting for %s, such as %s (%s)", formatNodeCount(status.Active), first.Node, cmp.Or(first.Message, string(first.Phase)))
	case len(r.plan.Starts) > 0:
		return v1alpha1.PhaseProgressing, "starting on " + formatNodeCount(status.Active)
	}
	for _, phase := range []v1alpha1.Phase{v1alpha1.PhaseProgressing, v1alpha1.PhaseSoaking, v1alpha1.PhaseWaitingForWindow, v1alpha1.PhaseBlocked} {
		if reason := r.waits[phase]; reason != "" {
			return phase, reason
		}
	}
	return v1alpha1.PhaseOnlyOfflineLeft, formatNodeCount(status.Offline) + " will run the script once Ready again"
}
