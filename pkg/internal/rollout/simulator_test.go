package rollout_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// The revisions of the simulated daemon. The name is also the image, and determines how its pods behave.
const (
	v1, v2, v3         = "v1", "v2", "v3"
	v1WithEnv          = "v1+env"  // has the image of v1
	amd64OnlyRevision  = "amd64"   // selects only amd64 nodes
	unpullableRevision = "missing" // its image cannot be pulled
	crash              = "crash"
	neverReady         = "stuck"
	flaky              = "flaky"         // works for 20 seconds, then crashes
	disconnectsNode    = "disconnects"   // becomes ready and then disconnects its node
	exits              = "exits"         // has no probe, so it is ready for a moment each time that it starts
	exitsQuickly       = "exits-quickly" // like exits, but restarts so quickly that it is never seen unready
)

const (
	tick        = 5 * time.Second
	leasePeriod = 10 * time.Second
	// nodeMonitorGracePeriod is how long Kubernetes takes to set a disconnected node's Ready condition to Unknown.
	nodeMonitorGracePeriod = 50 * time.Second
	defaultSubset          = v1alpha1.DefaultSubset
)

const (
	noPool    = ""
	fixedSeed = 1
)

func imageOf(revision string) string {
	image, _, _ := strings.Cut(revision, "+")
	return image
}

func newRevisions() map[string]*rollout.Revision {
	revisions := map[string]*rollout.Revision{}
	for _, name := range []string{v1, v2, v3, v1WithEnv, amd64OnlyRevision, unpullableRevision, crash, neverReady, flaky, disconnectsNode, exits, exitsQuickly} {
		spec := corev1.PodSpec{Containers: []corev1.Container{{Image: "agent:" + imageOf(name)}}}
		if name == amd64OnlyRevision {
			spec.NodeSelector = map[string]string{corev1.LabelArchStable: "amd64"}
		}
		revisions[name] = rollout.NewRevision(name, &corev1.PodTemplateSpec{Spec: spec})
	}
	return revisions
}

// simNode is a node, with the state that is visible only to the simulation.
type simNode struct {
	rollout.Node
	disconnected, tainted bool
	leaseRenewedAt        time.Time
	images                sets.Set[string]
	// crashing holds the pods that crash on any revision, and wasReady those that have been ready.
	crashing, wasReady sets.Set[string]
	// slowPulls is for how many ticks the node's pre-pull pods make no progress.
	slowPulls int
	// started lists the revision of every pod that the node has had.
	started []string

	// down is whether a move has left the node without an available pod, and surging whether it may have two.
	down, surging bool
}

func (node *simNode) selects(revision string) bool {
	return revision != amd64OnlyRevision || node.Labels[corev1.LabelArchStable] == "amd64"
}

func (node *simNode) accepts(revision string) bool { return node.selects(revision) && !node.tainted }

// isReallyHealthy reports whether a pod really works, regardless of its status in the API.
func (node *simNode) isReallyHealthy(pod rollout.Pod) bool {
	return node.wasReady.Has(pod.Name) && !pod.CrashLooping && !pod.Terminating
}

// simulator simulates Kubernetes for the planner, and passes every plan to a checker.
type simulator struct {
	*testing.T
	random *rand.Rand
	now    time.Time
	// skipTickChance is the probability that a kubelet or the DaemonSet controller skips a tick.
	skipTickChance float64

	daemon    *v1alpha1.UnitedDaemonSet
	revisions map[string]*rollout.Revision
	// template is the revision of the subsets that have no entry in subsetRevisions.
	template              string
	subsetRevisions       map[string]string
	adopted, undoAdoption bool
	poolRollouts          map[string]*v1alpha1.PoolRollout

	nodes               []*simNode
	joined, podsCreated int
	checker             checker
}

// newSimulator returns a cluster whose n nodes have run v1 for a while.
func newSimulator(t *testing.T, n int, strategy v1alpha1.Strategy, subsets ...v1alpha1.Subset) *simulator {
	sim := newEmptySimulator(t, fixedSeed)
	sim.daemon.Spec = v1alpha1.UnitedDaemonSetSpec{Strategy: strategy, Subsets: subsets}
	sim.join(n, noPool)
	sim.run(5 * time.Minute)
	return sim
}

func newEmptySimulator(t *testing.T, seed uint64) *simulator {
	sim := &simulator{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC),
		daemon: &v1alpha1.UnitedDaemonSet{}, revisions: newRevisions(), template: v1, subsetRevisions: map[string]string{},
	}
	sim.checker = checker{simulator: sim, seen: map[string]int{}}
	return sim
}

func (sim *simulator) chance(p float64) bool { return sim.random.Float64() < p }

func (sim *simulator) join(n int, pool string) []*simNode {
	for range n {
		sim.joined++
		node := &simNode{leaseRenewedAt: sim.now, images: sets.New[string](), crashing: sets.New[string](), wasReady: sets.New[string]()}
		node.Name, node.ReadyChangedAt = fmt.Sprintf("node-%03d", sim.joined), sim.now
		node.Labels = labels.Set{openyurt.NodePoolLabel: pool, corev1.LabelArchStable: "amd64"}
		if sim.adopted {
			node.State.DaemonSets = []string{rollout.AdoptedDaemonSet}
		}
		sim.nodes = append(sim.nodes, node)
	}
	return sim.nodes[len(sim.nodes)-n:]
}

func (sim *simulator) revisionOf(daemonSet string) string {
	if daemonSet == rollout.AdoptedDaemonSet {
		return sim.template
	}
	return daemonSet
}

func (sim *simulator) input() rollout.Input {
	in := rollout.Input{Daemon: sim.daemon.DeepCopy(), Revisions: sim.revisions, UndoAdoption: sim.undoAdoption, PoolRollouts: sim.poolRollouts}
	in.TargetRevisions = map[string]rollout.Target{defaultSubset: {Revision: cmp.Or(sim.subsetRevisions[defaultSubset], sim.template)}}
	for _, subset := range sim.daemon.Spec.Subsets {
		in.TargetRevisions[subset.Name] = rollout.Target{Revision: cmp.Or(sim.subsetRevisions[subset.Name], sim.template)}
	}
	for name, target := range in.TargetRevisions {
		if sim.revisions[target.Revision] == nil {
			in.TargetRevisions[name] = rollout.Target{Problem: "the patch does not apply"}
		}
	}
	if sim.adopted {
		in.AdoptedTemplateRevision = sim.template
	}
	for _, node := range sim.nodes {
		node.LeaseFreshUntil, node.Taints = node.leaseRenewedAt.Add(2*leasePeriod), nil
		if node.tainted {
			node.Taints = append(node.Taints, corev1.Taint{Key: "example.com/busy", Effect: corev1.TaintEffectNoSchedule})
		}
		if node.Offline {
			node.Taints = append(node.Taints, corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule})
		}
		in.Nodes = append(in.Nodes, node.Node)
	}
	return in
}

func (sim *simulator) plan() rollout.Result { return sim.planFrom(sim.input()) }

// planFrom keeps the statuses of listed pools in the daemon's status, so that the checker treats all subsets alike.
func (sim *simulator) planFrom(in rollout.Input) rollout.Result {
	in.Daemon, in.ListedPools = in.Daemon.DeepCopy(), map[string]*v1alpha1.SubsetStatus{}
	in.Daemon.Status.Subsets = slices.DeleteFunc(in.Daemon.Status.Subsets, func(status v1alpha1.SubsetStatus) bool {
		_, listed := v1alpha1.ListedPoolOf(status.Name)
		if listed {
			in.ListedPools[status.Name] = &status
		}
		return listed
	})
	result := rollout.Plan(in, sim.now)
	result.Status.Subsets = append(result.Status.Subsets, result.ListedPools...)
	return result
}

// allWritesSucceed makes reconcile write every node's new state.
const allWritesSucceed = 0

// reconcile plans once. The write of each node's new state is lost with the given probability, as when the controller
// crashes.
func (sim *simulator) reconcile(lossProbability float64) rollout.Result {
	result := sim.plan()
	sim.checker.checkPlan(result)
	sim.daemon.Status = result.Status
	// The checker sees the moves that end before those that reuse their budget.
	inProgress := func(c rollout.Change) bool { return sim.nodes[c.Node].State.Move.InProgress() }
	for _, change := range slices.Concat(lists.Filter(result.Changes, inProgress), lists.Filter(result.Changes, func(c rollout.Change) bool { return !inProgress(c) })) {
		if node := sim.nodes[change.Node]; !sim.chance(lossProbability) {
			sim.checker.checkChange(node, change.State)
			node.State = change.State
		}
	}
	return result
}

// advance runs one tick of everything except the controller.
func (sim *simulator) advance() {
	sim.now = sim.now.Add(tick)
	for _, node := range sim.nodes {
		sim.syncNodeLifecycle(node)
		if !node.disconnected && !sim.chance(sim.skipTickChance) {
			sim.syncKubelet(node)
		}
		if !sim.chance(sim.skipTickChance) {
			sim.syncDaemonSets(node)
		}
		sim.checker.checkNode(node)
	}
}

func (sim *simulator) run(d time.Duration) {
	for end := sim.now.Add(d); sim.now.Before(end); {
		sim.advance()
		sim.reconcile(allWritesSucceed)
	}
}

// runUntil runs until the daemon is in a phase.
func (sim *simulator) runUntil(phase v1alpha1.Phase) {
	sim.Helper()
	for end := sim.now.Add(3 * time.Hour); sim.now.Before(end); {
		if sim.run(tick); sim.daemon.Status.Phase == phase {
			return
		}
	}
	require.FailNow(sim, "never reached "+string(phase), sim.describe())
}

func (sim *simulator) describe() string {
	var out strings.Builder
	for _, subset := range sim.daemon.Status.Subsets {
		fmt.Fprintf(&out, "%+v\n", subset)
	}
	for _, node := range sim.nodes {
		fmt.Fprintf(&out, "%s %v disconnected=%t tainted=%t down=%t %+v", node.Name, node.Labels, node.disconnected, node.tainted, node.down, node.State)
		for _, pod := range node.Pods {
			fmt.Fprintf(&out, " [%s at %s, ready=%t terminating=%t]", pod.Revision, pod.DaemonSet, pod.Ready, pod.Terminating)
		}
		out.WriteString("\n")
	}
	return out.String()
}

// syncNodeLifecycle simulates the node lifecycle controller.
func (sim *simulator) syncNodeLifecycle(node *simNode) {
	if !node.disconnected {
		node.leaseRenewedAt = sim.now
	}
	if offline := sim.now.Sub(node.leaseRenewedAt) >= nodeMonitorGracePeriod; offline != node.Offline {
		node.Offline, node.ReadyChangedAt = offline, sim.now
		for i := range node.Pods {
			node.Pods[i].Ready, node.Pods[i].ReadyChangedAt = false, sim.now
		}
	}
}

func (sim *simulator) syncDaemonSets(node *simNode) {
	sync := func(pods []rollout.Pod, daemonSets []string) []rollout.Pod {
		for i, pod := range pods {
			if !slices.Contains(daemonSets, pod.DaemonSet) || !node.selects(sim.revisionOf(pod.DaemonSet)) {
				pods[i].Terminating = true
			}
		}
		for _, daemonSet := range daemonSets {
			exists := slices.ContainsFunc(pods, func(pod rollout.Pod) bool { return pod.DaemonSet == daemonSet })
			if revision := sim.revisionOf(daemonSet); !exists && !node.Offline && node.accepts(revision) {
				sim.podsCreated++
				pods = append(pods, rollout.Pod{Name: fmt.Sprint("pod-", sim.podsCreated), DaemonSet: daemonSet, Revision: revision, Created: sim.now, ReadyChangedAt: sim.now})
			}
		}
		return pods
	}
	had := len(node.Pods)
	node.Pods = sync(node.Pods, node.State.DaemonSets)
	for _, pod := range node.Pods[had:] {
		node.started = append(node.started, pod.Revision)
	}
	var pulls []string
	if node.State.Pull.Revision != "" {
		pulls = []string{node.State.Pull.Revision}
	}
	node.PullPods = sync(node.PullPods, pulls)
}

func (sim *simulator) syncKubelet(node *simNode) {
	stopped := func(pod rollout.Pod) bool { return pod.Terminating }
	node.Pods, node.PullPods = slices.DeleteFunc(node.Pods, stopped), slices.DeleteFunc(node.PullPods, stopped)
	pull := func(pod *rollout.Pod) {
		if pod.Revision == unpullableRevision {
			pod.PullFailed, pod.Problem = true, "ErrImagePull"
			return
		}
		pod.Pulled = true
		node.images.Insert(imageOf(pod.Revision))
	}
	for i := range node.PullPods {
		if node.slowPulls--; node.slowPulls < 0 {
			pull(&node.PullPods[i])
		}
	}
	for i := range node.Pods {
		pod := &node.Pods[i]
		pull(pod)
		recoveredFromReconnect := sim.now.Sub(node.ReadyChangedAt) >= 6*tick
		ready := pod.Pulled && pod.Revision != neverReady && (pod.Created.After(node.ReadyChangedAt) || recoveredFromReconnect || !node.wasReady.Has(pod.Name))
		if pod.Revision == crash || node.crashing.Has(pod.Name) || (pod.Revision == flaky && sim.now.Sub(pod.Created) > 4*tick) {
			ready, pod.CrashLooping = false, true
			pod.Restarts++
		}
		switch {
		case !node.wasReady.Has(pod.Name) || node.crashing.Has(pod.Name): // It cannot exit: it has not run yet, or it crashes.
		case pod.Revision == exits && pod.Ready:
			ready, pod.CrashLooping = false, pod.Restarts > 0
		case pod.Revision == exits || pod.Revision == exitsQuickly:
			pod.CrashLooping = false
			pod.Restarts++
		}
		if ready != pod.Ready {
			pod.Ready, pod.ReadyChangedAt = ready, sim.now
		}
		if ready {
			node.disconnected = node.disconnected || (pod.Revision == disconnectsNode && !node.wasReady.Has(pod.Name))
			node.wasReady.Insert(pod.Name)
		}
	}
}

func (sim *simulator) status(subset string) *v1alpha1.SubsetStatus {
	return sim.daemon.Status.Subset(subset)
}

// versions counts the pods of each revision.
func (sim *simulator) versions() map[string]int {
	counts := map[string]int{}
	for _, node := range sim.nodes {
		for _, pod := range node.Pods {
			counts[pod.Revision]++
		}
	}
	return counts
}

// everStarted counts all pods of a revision that were ever created.
func (sim *simulator) everStarted(revision string) (n int) {
	for _, node := range sim.nodes {
		n += len(slices.DeleteFunc(slices.Clone(node.started), func(r string) bool { return r != revision }))
	}
	return n
}

func (sim *simulator) rename(old, name string) {
	sim.daemon.Spec.Subset(old).Name = name
	sim.subsetRevisions = maps.Clone(sim.subsetRevisions)
	sim.subsetRevisions[name] = sim.subsetRevisions[old]
	delete(sim.subsetRevisions, old)
}

func disconnect(nodes ...*simNode) {
	for _, node := range nodes {
		node.disconnected = true
	}
}

func reconnect(nodes ...*simNode) {
	for _, node := range nodes {
		node.disconnected = false
	}
}

func crashPods(nodes ...*simNode) {
	for _, node := range nodes {
		for _, pod := range node.Pods {
			node.crashing.Insert(pod.Name)
		}
	}
}

func intOrPercent(text string) *intstr.IntOrString { return new(intstr.Parse(text)) }

func minutes(n time.Duration) *metav1.Duration { return &metav1.Duration{Duration: n * time.Minute} }

func byPool(name string) v1alpha1.Subset { return v1alpha1.Subset{Name: name, Pool: name} }
