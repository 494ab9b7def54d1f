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

// The revisions of the simulated daemon. The name is also the image, and says how its pods behave.
const (
	v1, v2, v3 = "v1", "v2", "v3"
	v1Tuned    = "v1+env" // has the image of v1
	amdOnly    = "amd64"  // selects only such nodes
	missing    = "missing"
	crash      = "crash"
	stuck      = "stuck"
	flaky      = "flaky"     // works for 20 seconds, then crashes
	cutsOff    = "cuts-off"  // turns ready and takes its node offline
	exits      = "exits"     // has no probe, so it is ready for a moment each time that it starts
	unnoticed  = "unnoticed" // likewise, but restarts so quickly that it is never seen unready
)

const (
	tick        = 5 * time.Second
	leasePeriod = 10 * time.Second
	// nodeGrace is how long Kubernetes takes to call a dark node Unknown.
	nodeGrace = 50 * time.Second
	rest      = v1alpha1.DefaultSubset
)

func imageOf(revision string) string {
	image, _, _ := strings.Cut(revision, "+")
	return image
}

func catalogue() map[string]*rollout.Revision {
	revisions := map[string]*rollout.Revision{}
	for _, name := range []string{v1, v2, v3, v1Tuned, amdOnly, missing, crash, stuck, flaky, cutsOff, exits, unnoticed} {
		spec := corev1.PodSpec{Containers: []corev1.Container{{Image: "agent:" + imageOf(name)}}}
		if name == amdOnly {
			spec.NodeSelector = map[string]string{corev1.LabelArchStable: "amd64"}
		}
		revisions[name] = rollout.NewRevision(name, &corev1.PodTemplateSpec{Spec: spec})
	}
	return revisions
}

// machine is a node, with what only the simulation knows of it.
type machine struct {
	rollout.Node
	dark, tainted bool
	renewed       time.Time
	images        sets.Set[string]
	// sick holds the pods that crash whatever their revision, and worked those that have been ready.
	sick, worked sets.Set[string]
	// slowPulls is for how many ticks the node's pods that only pull make no progress.
	slowPulls int
	// started lists the revision of every pod that the node has had.
	started []string

	// down is whether a move has left the node without an available pod, and surging whether it may have two.
	down, surging bool
}

func (m *machine) selects(revision string) bool {
	return revision != amdOnly || m.Labels[corev1.LabelArchStable] == "amd64"
}

func (m *machine) accepts(revision string) bool { return m.selects(revision) && !m.tainted }

// works reports whether a pod does its job, whatever the API server believes of it.
func (m *machine) works(pod rollout.Pod) bool {
	return m.worked.Has(pod.Name) && !pod.CrashLooping && !pod.Terminating
}

// world plays Kubernetes around the planner, and has a referee look at every plan.
type world struct {
	*testing.T
	random *rand.Rand
	now    time.Time
	// lag is the chance that an actor misses a tick.
	lag float64

	daemon    *v1alpha1.UnitedDaemonSet
	revisions map[string]*rollout.Revision
	// template is the revision of the subsets that have no entry in patches.
	template          string
	patches           map[string]string
	adopted, handBack bool

	machines     []*machine
	joined, pods int
	referee      referee
}

// newWorld returns a cluster whose n nodes have run v1 for a while.
func newWorld(t *testing.T, n int, strategy v1alpha1.Strategy, subsets ...v1alpha1.Subset) *world {
	w := emptyWorld(t, 1)
	w.daemon.Spec = v1alpha1.UnitedDaemonSetSpec{Strategy: strategy, Subsets: subsets}
	w.join(n, "")
	w.run(5 * time.Minute)
	return w
}

func emptyWorld(t *testing.T, seed uint64) *world {
	w := &world{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC),
		daemon: &v1alpha1.UnitedDaemonSet{}, revisions: catalogue(), template: v1, patches: map[string]string{},
	}
	w.referee = referee{world: w, seen: map[string]int{}}
	return w
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) join(n int, pool string) []*machine {
	for range n {
		w.joined++
		m := &machine{renewed: w.now, images: sets.New[string](), sick: sets.New[string](), worked: sets.New[string]()}
		m.Name, m.Since = fmt.Sprintf("node-%03d", w.joined), w.now
		m.Labels = labels.Set{openyurt.NodePoolLabel: pool, corev1.LabelArchStable: "amd64"}
		if w.adopted {
			m.State.Holds = []string{rollout.Origin}
		}
		w.machines = append(w.machines, m)
	}
	return w.machines[len(w.machines)-n:]
}

func (w *world) revisionAt(place string) string {
	if place == rollout.Origin {
		return w.template
	}
	return place
}

func (w *world) input() rollout.Input {
	in := rollout.Input{Daemon: w.daemon.DeepCopy(), Revisions: w.revisions, HandBack: w.handBack}
	in.Targets = map[string]rollout.Target{rest: {Revision: cmp.Or(w.patches[rest], w.template)}}
	for _, subset := range w.daemon.Spec.Subsets {
		in.Targets[subset.Name] = rollout.Target{Revision: cmp.Or(w.patches[subset.Name], w.template)}
	}
	for name, target := range in.Targets {
		if w.revisions[target.Revision] == nil {
			in.Targets[name] = rollout.Target{Problem: "the patch does not apply"}
		}
	}
	if w.adopted {
		in.Base = w.template
	}
	for _, m := range w.machines {
		m.AliveUntil, m.Taints = m.renewed.Add(2*leasePeriod), nil
		if m.tainted {
			m.Taints = append(m.Taints, corev1.Taint{Key: "example.com/busy", Effect: corev1.TaintEffectNoSchedule})
		}
		if m.Offline {
			m.Taints = append(m.Taints, corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule})
		}
		in.Nodes = append(in.Nodes, m.Node)
	}
	return in
}

func (w *world) plan() rollout.Result { return rollout.Plan(w.input(), w.now) }

// reconcile plans once. Each node's patch is lost with the given chance, as when the controller dies.
func (w *world) reconcile(loss float64) rollout.Result {
	result := w.plan()
	w.referee.checkPlan(result)
	w.daemon.Status = result.Status
	// The referee sees the moves that end before those that take their slots.
	underWay := func(c rollout.Change) bool { return w.machines[c.Node].State.Move.UnderWay() }
	for _, change := range slices.Concat(lists.Filter(result.Changes, underWay), lists.Filter(result.Changes, func(c rollout.Change) bool { return !underWay(c) })) {
		if m := w.machines[change.Node]; !w.chance(loss) {
			w.referee.checkChange(m, change.State)
			m.State = change.State
		}
	}
	return result
}

// advance lets a tick pass for all but the controller.
func (w *world) advance() {
	w.now = w.now.Add(tick)
	for _, m := range w.machines {
		w.monitor(m)
		if !m.dark && !w.chance(w.lag) {
			w.kubelet(m)
		}
		if !w.chance(w.lag) {
			w.daemonSets(m)
		}
		w.referee.checkNode(m)
	}
}

func (w *world) run(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.advance()
		w.reconcile(0)
	}
}

// until runs until the daemon is in a phase.
func (w *world) until(phase v1alpha1.Phase) {
	w.Helper()
	for end := w.now.Add(3 * time.Hour); w.now.Before(end); {
		if w.run(tick); w.daemon.Status.Phase == phase {
			return
		}
	}
	require.FailNow(w, "never reached "+string(phase), w.describe())
}

func (w *world) describe() string {
	var out strings.Builder
	for _, subset := range w.daemon.Status.Subsets {
		fmt.Fprintf(&out, "%+v\n", subset)
	}
	for _, m := range w.machines {
		fmt.Fprintf(&out, "%s %v dark=%t tainted=%t down=%t %+v", m.Name, m.Labels, m.dark, m.tainted, m.down, m.State)
		for _, pod := range m.Pods {
			fmt.Fprintf(&out, " [%s at %s, ready=%t terminating=%t]", pod.Revision, pod.Place, pod.Ready, pod.Terminating)
		}
		out.WriteString("\n")
	}
	return out.String()
}

// monitor plays the node lifecycle controller.
func (w *world) monitor(m *machine) {
	if !m.dark {
		m.renewed = w.now
	}
	if offline := w.now.Sub(m.renewed) >= nodeGrace; offline != m.Offline {
		m.Offline, m.Since = offline, w.now
		for i := range m.Pods {
			m.Pods[i].Ready, m.Pods[i].Since = false, w.now
		}
	}
}

func (w *world) daemonSets(m *machine) {
	sync := func(pods []rollout.Pod, places []string) []rollout.Pod {
		for i, pod := range pods {
			if !slices.Contains(places, pod.Place) || !m.selects(w.revisionAt(pod.Place)) {
				pods[i].Terminating = true
			}
		}
		for _, place := range places {
			exists := slices.ContainsFunc(pods, func(pod rollout.Pod) bool { return pod.Place == place })
			if revision := w.revisionAt(place); !exists && !m.Offline && m.accepts(revision) {
				w.pods++
				pods = append(pods, rollout.Pod{Name: fmt.Sprint("pod-", w.pods), Place: place, Revision: revision, Created: w.now, Since: w.now})
			}
		}
		return pods
	}
	had := len(m.Pods)
	m.Pods = sync(m.Pods, m.State.Holds)
	for _, pod := range m.Pods[had:] {
		m.started = append(m.started, pod.Revision)
	}
	var pulls []string
	if m.State.Pull.Revision != "" {
		pulls = []string{m.State.Pull.Revision}
	}
	m.PullPods = sync(m.PullPods, pulls)
}

func (w *world) kubelet(m *machine) {
	stopped := func(pod rollout.Pod) bool { return pod.Terminating }
	m.Pods, m.PullPods = slices.DeleteFunc(m.Pods, stopped), slices.DeleteFunc(m.PullPods, stopped)
	pull := func(pod *rollout.Pod) {
		if pod.Revision == missing {
			pod.PullFailed, pod.Problem = true, "ErrImagePull"
			return
		}
		pod.Pulled = true
		m.images.Insert(imageOf(pod.Revision))
	}
	for i := range m.PullPods {
		if m.slowPulls--; m.slowPulls < 0 {
			pull(&m.PullPods[i])
		}
	}
	for i := range m.Pods {
		pod := &m.Pods[i]
		pull(pod)
		ready := pod.Pulled && pod.Revision != stuck && (pod.Created.After(m.Since) || w.now.Sub(m.Since) >= 6*tick || !m.worked.Has(pod.Name))
		if pod.Revision == crash || m.sick.Has(pod.Name) || (pod.Revision == flaky && w.now.Sub(pod.Created) > 4*tick) {
			ready, pod.CrashLooping = false, true
			pod.Restarts++
		}
		switch {
		case !m.worked.Has(pod.Name) || m.sick.Has(pod.Name):
		case pod.Revision == exits && pod.Ready:
			ready, pod.CrashLooping = false, pod.Restarts > 0
		case pod.Revision == exits || pod.Revision == unnoticed:
			pod.CrashLooping = false
			pod.Restarts++
		}
		if ready != pod.Ready {
			pod.Ready, pod.Since = ready, w.now
		}
		if ready {
			m.dark = m.dark || (pod.Revision == cutsOff && !m.worked.Has(pod.Name))
			m.worked.Insert(pod.Name)
		}
	}
}

func (w *world) status(subset string) *v1alpha1.SubsetStatus { return w.daemon.Status.Subset(subset) }

// versions counts the pods of each revision.
func (w *world) versions() map[string]int {
	counts := map[string]int{}
	for _, m := range w.machines {
		for _, pod := range m.Pods {
			counts[pod.Revision]++
		}
	}
	return counts
}

// everStarted counts the pods of a revision that there have been.
func (w *world) everStarted(revision string) (n int) {
	for _, m := range w.machines {
		n += len(slices.DeleteFunc(slices.Clone(m.started), func(r string) bool { return r != revision }))
	}
	return n
}

func (w *world) rename(old, name string) {
	w.daemon.Spec.Subset(old).Name = name
	w.patches = maps.Clone(w.patches)
	w.patches[name] = w.patches[old]
	delete(w.patches, old)
}

func darken(machines ...*machine) {
	for _, m := range machines {
		m.dark = true
	}
}

func reconnect(machines ...*machine) {
	for _, m := range machines {
		m.dark = false
	}
}

func sicken(machines ...*machine) {
	for _, m := range machines {
		for _, pod := range m.Pods {
			m.sick.Insert(pod.Name)
		}
	}
}

func amount(text string) *intstr.IntOrString { return new(intstr.Parse(text)) }

func minutes(n time.Duration) *metav1.Duration { return &metav1.Duration{Duration: n * time.Minute} }

func byPool(name string) v1alpha1.Subset { return v1alpha1.Subset{Name: name, Pool: name} }
