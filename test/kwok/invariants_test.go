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

// invariantChecker replays a scenario's history and finds every violation of the rollout guarantees. It does not depend on
// the controller's implementation: an update starts when a working pod is deleted, or when its node no longer
// matches it.
type invariantChecker struct {
	// specs holds the latest spec, and those before it that the controller may still be acting on.
	specs    []*v1alpha1.UnitedDaemonSet
	nodes    map[string]*nodeRecord
	wasReady sets.Set[types.UID]

	violations []string
	// disruptions counts the updates that left a node without a working pod. peakUnavailable is the largest number
	// of nodes of one subset that were unavailable at once.
	disruptions, peakUnavailable int
}

type nodeRecord struct {
	// working is the node's pod that has been ready, has not crashed, is not terminating and still matches the node.
	working *corev1.Pod
	// unavailableIn is the subset whose budget the node uses, or empty. images are those that ready pods have used
	// on the node, and so have been pulled.
	unavailableIn     string
	images            sets.Set[string]
	pool              string
	disconnectedSince time.Time
}

// rules are what one spec allows on one node.
type rules struct {
	subset, image             string
	budget                    int
	surge, prePull, rollsBack bool
}

func checkInvariants(h *history) *invariantChecker {
	checker := &invariantChecker{nodes: map[string]*nodeRecord{}, wasReady: sets.New[types.UID]()}
	h.replay(func(c change, s state) {
		switch object := c.object.(type) {
		case *v1alpha1.UnitedDaemonSet:
			checker.specs = slices.DeleteFunc(checker.specs, func(u *v1alpha1.UnitedDaemonSet) bool {
				// A reconcile stores its status before it starts its updates, and after the previous
				// reconcile's updates.
				return u.Generation == object.Generation || u.Generation < object.Status.ObservedGeneration
			})
			checker.specs = append(checker.specs, object)
		case *corev1.Node:
			checker.recordNode(c, object)
			checker.checkNode(c, s, object.Name)
		case *corev1.Pod:
			checker.recordPod(object)
			checker.checkNode(c, s, nodeOf(object))
		}
	})
	return checker
}

func (checker *invariantChecker) recordNode(c change, node *corev1.Node) {
	if c.deleted {
		delete(checker.nodes, node.Name)
		return
	}
	record := cmp.Or(checker.nodes[node.Name], &nodeRecord{images: sets.New[string]()})
	checker.nodes[node.Name] = record
	// A node that changes pool during its update does not count against the new budget, because no controller
	// could have kept a part of that budget free for it.
	if pool := node.Labels[openyurt.NodePoolLabel]; pool != record.pool {
		record.pool, record.unavailableIn = pool, ""
	}
	if !kwok.IsDisconnected(node) {
		record.disconnectedSince = time.Time{}
	} else if record.disconnectedSince.IsZero() {
		record.disconnectedSince = c.seen
	}
}

func (checker *invariantChecker) recordPod(pod *corev1.Pod) {
	record := checker.nodes[nodeOf(pod)]
	if record == nil || !kwok.PodReady(pod) {
		return
	}
	checker.wasReady.Insert(pod.UID)
	record.images.Insert(imageOf(pod))
	// A pull pod downloads images by mounting them as volumes.
	for _, volume := range pod.Spec.Volumes {
		if volume.Image != nil {
			record.images.Insert(volume.Image.Reference)
		}
	}
}

func (checker *invariantChecker) checkNode(c change, s state, name string) {
	node, record := s.nodes[name], checker.nodes[name]
	if node == nil || len(checker.specs) == 0 {
		return
	}
	// The revision here is etcd's, not a daemon's.
	violation := func(format string, args ...any) {
		checker.violations = append(checker.violations, fmt.Sprintf("%s, revision %d, node %s: ", c.seen.Format("15:04:05.000"), c.revision, name)+fmt.Sprintf(format, args...))
	}
	var allowed []rules
	for _, spec := range checker.specs {
		allowed = append(allowed, rulesOf(spec, node))
	}
	anyAllows := func(test func(rules) bool) bool { return slices.ContainsFunc(allowed, test) }

	pods := s.daemonPods(name)
	if len(pods) > 1 && !anyAllows(func(r rules) bool { return r.surge }) {
		violation("runs both %s and %s without surge", pods[0].Name, pods[1].Name)
	}

	was := record.working
	record.working = nil
	for _, pod := range pods {
		matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
		if matches && pod.DeletionTimestamp == nil && checker.wasReady.Has(pod.UID) && !hasCrashed(pod) {
			record.working, record.unavailableIn = pod, ""
		}
	}
	if was == nil || record.working != nil || (s.pods[was.UID] != nil && hasCrashed(s.pods[was.UID])) {
		return
	}

	// The node's working pod was stopped without having crashed, so an update has started.
	checker.disruptions++
	record.unavailableIn = allowed[len(allowed)-1].subset
	down := 0
	for _, other := range checker.nodes {
		if other.unavailableIn == record.unavailableIn {
			down++
		}
	}
	checker.peakUnavailable = max(checker.peakUnavailable, down)
	if !anyAllows(func(r rules) bool { return down <= r.budget }) {
		violation("its update leaves %d nodes of subset %s without a pod; the rules are %+v", down, record.unavailableIn, allowed)
	}
	if !anyAllows(func(r rules) bool { return r.image != imageOf(was) || r.rollsBack }) {
		violation("%s was stopped, although it runs %s, which is its subset's target", was.Name, imageOf(was))
	}
	if !anyAllows(func(r rules) bool { return !r.prePull || r.rollsBack || r.image == "" || record.images.Has(r.image) }) {
		violation("%s was stopped when the node had only the images %v; the rules are %+v", was.Name, sets.List(record.images), allowed)
	}
	// A Lease is renewed four times per duration. No update may start after two missed renewals. The time of a
	// third renewal is added for the delay of the watch.
	if kwok.NodeReady(node) == corev1.ConditionUnknown || (!record.disconnectedSince.IsZero() && c.seen.Sub(record.disconnectedSince) > leaseDuration*3/4) {
		violation("%s was stopped while the node was disconnected", was.Name)
	}
}

func hasCrashed(pod *corev1.Pod) bool {
	return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].RestartCount > 0
}

// rulesOf supports only what these tests put in a spec: integer budgets, one strategy, and patches of the
// image.
func rulesOf(u *v1alpha1.UnitedDaemonSet, node *corev1.Node) rules {
	strategy := u.Spec.Strategy
	r := rules{
		budget: cmp.Or(strategy.MaxUnavailable, intOrString(1)).IntValue(), surge: strategy.MaxSurge != nil,
		prePull: strategy.PrePull == nil || *strategy.PrePull, rollsBack: strategy.OnFailure == v1alpha1.FailureRollback,
	}
	for _, wave := range strategy.Waves {
		r.budget = max(r.budget, cmp.Or(wave.MaxUnavailable, intOrString(0)).IntValue())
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
