package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// snapshot is the cluster at one time. It is not changed once it is published.
type snapshot struct {
	// version increases with each snapshot, so that a browser can wait for a newer one than it shows.
	version int64
	// Err is why the snapshot is stale. Status is nil if the cluster has not been read at all.
	Err    error
	Status *status.Status
	// Time is when the objects were read, and CheckedAt when yurtadm status has last run.
	Time, CheckedAt time.Time
	// CheckErr is why it could not run since then.
	CheckErr error
	User     user

	objects status.Objects
	// summaries has one for each pool, sorted by name.
	summaries []poolSummary
	nodesIn   map[string][]*corev1.Node
	podsOn    map[string][]*corev1.Pod
}

// poolSummary is what the start page shows of a pool, in its tile.
type poolSummary struct {
	status.PoolStatus
	Health status.Health
	// Version names the pool's image, and the versions that the image does not imply.
	Version string
}

// newSnapshot updates last, the latest result of yurtadm status, with objects that were read since then.
func newSnapshot(objects status.Objects, last *check, u user, now time.Time) *snapshot {
	s := &snapshot{
		Status: last.Update(objects, now), Time: now, CheckedAt: last.time, CheckErr: last.err, User: u,
		objects: objects, nodesIn: map[string][]*corev1.Node{}, podsOn: map[string][]*corev1.Pod{},
	}
	for i := range objects.Nodes {
		pool := objects.Nodes[i].Labels[openyurt.NodePoolLabel]
		s.nodesIn[pool] = append(s.nodesIn[pool], &objects.Nodes[i])
	}
	for i := range objects.Pods {
		node := objects.Pods[i].Spec.NodeName
		s.podsOn[node] = append(s.podsOn[node], &objects.Pods[i])
	}
	health := s.Status.PoolHealth()
	for _, group := range s.Status.GroupByVersion(s.Status.Pools) {
		version := describeVersions(group)
		for _, pool := range group.Pools {
			s.summaries = append(s.summaries, poolSummary{pool, health[pool.Name], version})
		}
	}
	slices.SortFunc(s.summaries, func(a, b poolSummary) int { return cmp.Compare(a.Name, b.Name) })
	return s
}

func describeVersions(group status.VersionGroup) string {
	var words []string
	if name := group.Image.Name; name != "" {
		words = append(words, name[strings.LastIndex(name, "/")+1:])
	}
	for _, v := range group.Versions {
		words = append(words, v.Name+" "+v.Version)
	}
	return cmp.Or(strings.Join(words, ", "), "no daemons")
}

// findPool returns nil for an unknown pool.
func (s *snapshot) findPool(name string) *poolSummary {
	if at, found := slices.BinarySearchFunc(s.summaries, name, func(t poolSummary, name string) int { return cmp.Compare(t.Name, name) }); found {
		return &s.summaries[at]
	}
	return nil
}

func (s *snapshot) findNode(name string) *corev1.Node {
	return lists.Find(s.objects.Nodes, func(node *corev1.Node) bool { return node.Name == name })
}

func (t poolSummary) pool() daemons.Pool { return daemons.Pool{Name: t.Name, Labels: t.Labels} }

// Note says in a few words why a pool is not simply healthy.
func (t poolSummary) Note() string {
	switch phase := t.UnfinishedPhase(); {
	case t.Ready < t.Nodes:
		return fmt.Sprintf("%d of %d nodes ready", t.Ready, t.Nodes)
	case phase.Stalled():
		return "rollout " + describePhase(phase)
	case phase != "":
		return describePhase(phase)
	case t.Nodes == 0:
		return "no nodes"
	}
	return string(t.Health)
}

// describePhase turns WaitingForApproval into "waiting for approval".
func describePhase(phase apps.Phase) string {
	return cmp.Or(strings.ToLower(wordStart.ReplaceAllString(string(phase), "$1 $2")), "starting")
}

func healthOfPhase(phase apps.Phase) status.Health {
	switch {
	case phase.Stalled():
		return status.HealthProblem
	case phase == apps.PhaseDone:
		return status.HealthOK
	case phase == apps.PhaseWaitingForApproval:
		return status.HealthWarning
	case phase == apps.PhaseProgressing, phase == apps.PhaseSoaking, phase == apps.PhaseRollingBack:
		return status.HealthUpdating
	}
	return status.HealthWaiting
}

// compareHealth sorts the worst first.
func compareHealth(a, b status.Health) int {
	order := status.Healths()
	return cmp.Compare(slices.Index(order, a), slices.Index(order, b))
}
