//go:build e2e

package kwok_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/test/kwok"
)

// judge replays a site's history and finds the promises that were broken at any moment. It knows
// nothing of how the controller works: a move is a working pod being told to stop, or its node
// ceasing to match it.
type judge struct {
	// specs holds the latest spec, and those before it that the controller may still be acting on.
	specs    []*v1alpha1.UnitedDaemonSet
	nodes    map[string]*nodeRecord
	wasReady sets.Set[types.UID]

	faults []string
	// moves counts the working pods that were stopped, and mostDown the nodes of one subset that
	// were down at once.
	moves, mostDown int
}

type nodeRecord struct {
	// working is the node's pod that has been ready, has not crashed, and may stay.
	working *corev1.Pod
	// downIn is the subset whose budget the node uses.
	downIn    string
	images    sets.Set[string]
	pool      string
	darkSince time.Time
}

// rules are what one spec allows on one node.
type rules struct {
	subset, image             string
	budget                    int
	surge, prePull, rollsBack bool
}

func judgeHistory(h *history) *judge {
	j := &judge{nodes: map[string]*nodeRecord{}, wasReady: sets.New[types.UID]()}
	h.replay(func(c change, s state) {
		switch object := c.object.(type) {
		case *v1alpha1.UnitedDaemonSet:
			j.specs = slices.DeleteFunc(j.specs, func(u *v1alpha1.UnitedDaemonSet) bool {
				// The status of a pass is stored before its moves, and after those of the pass before.
				return u.Generation == object.Generation || u.Generation < object.Status.ObservedGeneration
			})
			j.specs = append(j.specs, object)
		case *corev1.Node:
			j.noteNode(c, object)
			j.look(c, s, object.Name)
		case *corev1.Pod:
			j.notePod(object)
			j.look(c, s, nodeOf(object))
		}
	})
	return j
}

func (j *judge) noteNode(c change, node *corev1.Node) {
	if c.deleted {
		delete(j.nodes, node.Name)
		return
	}
	record := cmp.Or(j.nodes[node.Name], &nodeRecord{images: sets.New[string]()})
	j.nodes[node.Name] = record
	// A node that is relabelled in mid-move takes its outage along, and no controller could have
	// kept a place for it.
	if pool := node.Labels[openyurt.NodePoolLabel]; pool != record.pool {
		record.pool, record.downIn = pool, ""
	}
	if !kwok.Dark(node) {
		record.darkSince = time.Time{}
	} else if record.darkSince.IsZero() {
		record.darkSince = c.seen
	}
}

func (j *judge) notePod(pod *corev1.Pod) {
	record := j.nodes[nodeOf(pod)]
	if record == nil || !kwok.PodReady(pod) {
		return
	}
	j.wasReady.Insert(pod.UID)
	record.images.Insert(imageOf(pod))
	for _, volume := range pod.Spec.Volumes {
		if volume.Image != nil {
			record.images.Insert(volume.Image.Reference)
		}
	}
}

func (j *judge) look(c change, s state, name string) {
	node, record := s.nodes[name], j.nodes[name]
	if node == nil || len(j.specs) == 0 {
		return
	}
	fault := func(format string, args ...any) {
		j.faults = append(j.faults, fmt.Sprintf("%s, revision %d, node %s: ", c.seen.Format("15:04:05.000"), c.revision, name)+fmt.Sprintf(format, args...))
	}
	var allowed []rules
	for _, spec := range j.specs {
		allowed = append(allowed, rulesOf(spec, node))
	}
	some := func(test func(rules) bool) bool { return slices.ContainsFunc(allowed, test) }

	pods := s.daemons(name)
	if len(pods) > 1 && !some(func(r rules) bool { return r.surge }) {
		fault("runs both %s and %s without surge", pods[0].Name, pods[1].Name)
	}

	was := record.working
	record.working = nil
	for _, pod := range pods {
		matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
		if matches && pod.DeletionTimestamp == nil && j.wasReady.Has(pod.UID) && !crashed(pod) {
			record.working, record.downIn = pod, ""
		}
	}
	if was == nil || record.working != nil || (s.pods[was.UID] != nil && crashed(s.pods[was.UID])) {
		return
	}

	j.moves++
	record.downIn = allowed[len(allowed)-1].subset
	down := 0
	for _, other := range j.nodes {
		if other.downIn == record.downIn {
			down++
		}
	}
	j.mostDown = max(j.mostDown, down)
	if !some(func(r rules) bool { return down <= r.budget }) {
		fault("its move leaves %d nodes of subset %s without a pod; the rules are %+v", down, record.downIn, allowed)
	}
	if !some(func(r rules) bool { return r.image != imageOf(was) || r.rollsBack }) {
		fault("%s was stopped, though it runs %s as its subset asks", was.Name, imageOf(was))
	}
	if !some(func(r rules) bool { return !r.prePull || r.rollsBack || r.image == "" || record.images.Has(r.image) }) {
		fault("%s was stopped when the node had only the images %v; the rules are %+v", was.Name, sets.List(record.images), allowed)
	}
	// Two periods of the Lease are half its duration. A third allows for the watch's delay.
	if kwok.NodeReady(node) == corev1.ConditionUnknown || (!record.darkSince.IsZero() && c.seen.Sub(record.darkSince) > lease*3/4) {
		fault("%s was stopped while the node was dark", was.Name)
	}
}

func crashed(pod *corev1.Pod) bool {
	return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].RestartCount > 0
}

// rulesOf reads as much of a spec as these tests write: counts, one strategy, patches of the image.
func rulesOf(u *v1alpha1.UnitedDaemonSet, node *corev1.Node) rules {
	strategy := u.Spec.Strategy
	r := rules{
		budget: cmp.Or(strategy.MaxUnavailable, count(1)).IntValue(), surge: strategy.MaxSurge != nil,
		prePull: strategy.PrePull == nil || *strategy.PrePull, rollsBack: strategy.OnFailure == v1alpha1.FailureRollback,
	}
	for _, wave := range strategy.Waves {
		r.budget = max(r.budget, cmp.Or(wave.MaxUnavailable, count(0)).IntValue())
	}
	if r.surge {
		r.budget = 0
	}
	r.subset, _ = u.Spec.SubsetOf(node, nil)
	if u.Spec.Template != nil {
		r.image = u.Spec.Template.Spec.Containers[0].Image
	}
	if subset := u.Spec.Subset(r.subset); subset != nil && subset.Patch != nil && u.DeletionTimestamp == nil {
		var patch corev1.PodTemplateSpec
		if json.Unmarshal(subset.Patch.Raw, &patch) == nil {
			r.image = patch.Spec.Containers[0].Image
		}
	}
	return r
}
