//go:build e2e

package kwok_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// createDaemonWithoutInvariantCheck creates a daemon whose invariants are not checked. It is for tests that do
// something that invariantChecker does not support, such as deleting the daemon.
func (s *scenario) createDaemonWithoutInvariantCheck(name string, spec v1alpha1.UnitedDaemonSetSpec) daemon {
	s.Helper()
	spec.Strategy = withoutDefaultSoak(spec.Strategy)
	d := daemon{s, &v1alpha1.UnitedDaemonSet{ObjectMeta: s.meta(name), Spec: spec}}
	s.create(d.UnitedDaemonSet)
	return d
}

func (d daemon) revisions() []appsv1.ControllerRevision {
	d.Helper()
	var list appsv1.ControllerRevisionList
	d.must(cluster.List(d.Context(), &list, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: d.HistorySelector()}))
	return list.Items
}

func (d daemon) historyOf(subset string) []v1alpha1.HistoryEntry {
	d.Helper()
	history, err := v1alpha1.History(subset, d.revisions())
	d.must(err)
	return history
}

// imagesInHistory returns the image of each entry in a subset's history, oldest first.
func (d daemon) imagesInHistory(subset string) []string {
	d.Helper()
	var images []string
	for _, entry := range d.historyOf(subset) {
		images = append(images, entry.Template.Spec.Containers[0].Image)
	}
	return images
}

// children returns the DaemonSets that the controller created for the daemon.
func (d daemon) children() []appsv1.DaemonSet {
	d.Helper()
	var list appsv1.DaemonSetList
	d.must(cluster.List(d.Context(), &list, client.InNamespace(d.Namespace), client.MatchingLabels{v1alpha1.DaemonLabel: d.ID()}))
	return list.Items
}

func (s *scenario) awaitGone(object client.Object) {
	s.Helper()
	s.await(object.GetName()+" to be deleted", func() error {
		err := cluster.Get(s.Context(), client.ObjectKeyFromObject(object), object)
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("it has the finalizers %v", object.GetFinalizers())
	})
}

func (s *scenario) awaitNodesWithoutDaemonLabels() {
	s.Helper()
	s.await("nodes without the daemon's labels", func() error {
		for name, node := range s.observedChanges.now().nodes {
			for key := range node.Labels {
				if strings.HasPrefix(key, v1alpha1.NodeLabelPrefix) {
					return fmt.Errorf("%s has %s", name, key)
				}
			}
		}
		return nil
	})
}

func TestHistoryIsBoundedHasNoDuplicatesAndKeepsWhatIsInUse(t *testing.T) {
	s := newScenario(t, "history")
	a, _ := s.joinNodes(1, "a"), s.joinNodes(1, "b")
	d := s.createRunningDaemon(v1alpha1.Strategy{PrePull: new(false)})
	pin := func(patch *runtime.RawExtension) {
		d.edit(func() {
			d.Spec.RevisionHistoryLimit, d.Spec.Subsets = new(int32(1)), []v1alpha1.Subset{{Name: "a", Pool: "a", Patch: patch}}
		})
		d.awaitPhase(v1alpha1.PhaseDone)
	}

	pin(imagePatch(v2))
	require.Equal(t, []string{v1, v2}, d.imagesInHistory("a"), "a new subset can roll back to what its nodes ran")
	pin(imagePatch(v3))
	require.Equal(t, []string{v2, v3}, d.imagesInHistory("a"))
	require.Len(t, d.revisions(), 3, "the other subset still runs the first")

	earlier := d.historyOf("a")[0]
	undo, err := v1alpha1.ReplacePatch(earlier.Template)
	s.must(err)
	pin(undo)
	s.awaitImage(v2, a...)
	require.Equal(t, earlier.Revision, d.Status.Subset("a").TargetRevision)
	require.Equal(t, []string{v3, v2}, d.imagesInHistory("a"))

	pin(imagePatch("agent:v4"))
	require.Len(t, d.revisions(), 3, "v3 is past the limit")
	require.Len(t, d.children(), 2, "only what runs has a DaemonSet")

	d.edit(func() { d.Spec.Subsets[0].Name = "renamed" })
	d.awaitPhase(v1alpha1.PhaseDone)
	require.Equal(t, []string{v2, "agent:v4"}, d.imagesInHistory("renamed"))
	require.Empty(t, d.imagesInHistory("a"))
}

func TestARevisionWhoseNameIsTakenGetsAnother(t *testing.T) {
	s := newScenario(t, "collision")
	s.joinNodes(1, "a")
	spec := v1alpha1.UnitedDaemonSetSpec{Template: s.template(v1)}
	d := s.createDaemonWithoutInvariantCheck("agent", spec)
	d.awaitPhase(v1alpha1.PhaseDone)
	taken := d.revisions()[0]
	s.must(cluster.Delete(t.Context(), d.UnitedDaemonSet))
	s.awaitGone(&taken)
	s.awaitNodesWithoutDaemonLabels()

	// Simulate a hash collision: the same name with another template.
	colliding := &appsv1.ControllerRevision{ObjectMeta: s.meta(taken.Name), Data: taken.Data, Revision: 1}
	colliding.Labels = taken.Labels
	colliding.Data.Raw = []byte(strings.ReplaceAll(string(taken.Data.Raw), v1, v3))
	s.create(colliding)
	d = s.createDaemonWithoutInvariantCheck("agent", spec)
	d.awaitPhase(v1alpha1.PhaseDone)
	require.NotEqual(t, taken.Labels[v1alpha1.RevisionLabel], d.Status.Subsets[0].TargetRevision)
	require.Equal(t, []string{v1, v1}, imagesStarted(s))
}

// imagesStarted returns the image of every pod that the scenario has had, in sorted order.
func imagesStarted(s *scenario) []string {
	var images []string
	for _, image := range []string{v1, v2, v3} {
		images = append(images, slices.Repeat([]string{image}, len(s.nodesOfPodsCreatedWith(image)))...)
	}
	return images
}

func TestOrphanedObjectsAreAdoptedAgain(t *testing.T) {
	s := newScenario(t, "orphan")
	s.joinNodes(2, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{})
	d.setImage(v2)
	d.awaitPhase(v1alpha1.PhaseDone)
	spec := d.Spec

	s.must(cluster.Delete(t.Context(), d.UnitedDaemonSet, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	s.awaitGone(d.DeepCopy())
	require.Empty(t, d.children()[0].OwnerReferences)

	d = s.createDaemon(spec)
	d.awaitPhase(v1alpha1.PhaseDone)
	require.Equal(t, []string{v1, v1, v2, v2}, imagesStarted(s), "no pod was restarted")
	require.Equal(t, []string{v1, v2}, d.imagesInHistory(v1alpha1.DefaultSubset))
	require.True(t, metav1.IsControlledBy(&d.children()[0], d))
	for _, revision := range d.revisions() {
		require.True(t, metav1.IsControlledBy(&revision, d))
	}
}

func TestAnEditedOrDeletedChildDaemonSetIsRestored(t *testing.T) {
	s := newScenario(t, "drift")
	s.joinNodes(1, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{})
	child := &d.children()[0]
	restored := func() error {
		if err := read(s, child); err != nil {
			return err
		}
		if image := child.Spec.Template.Spec.Containers[0].Image; image != v1 || child.DeletionTimestamp != nil || len(child.OwnerReferences) == 0 {
			return fmt.Errorf("it runs %s, and has %+v", image, child.ObjectMeta)
		}
		return nil
	}

	edit(s, child, func() { child.Spec.Template.Spec.Containers[0].Image = v2 })
	s.await("the edit to be reverted", restored)
	s.must(cluster.Delete(t.Context(), child, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	s.await("the DaemonSet to be recreated", restored)
	require.Equal(t, []string{v1}, imagesStarted(s))
}
