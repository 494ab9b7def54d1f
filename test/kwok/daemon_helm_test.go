//go:build e2e

package kwok_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// helm installs or upgrades the chart in testdata. Its DaemonSet runs in pool a and in the pool that the value
// otherPool names, by default b. The value duplicates makes it define one environment variable twice.
func (s *scenario) helm(image string, args ...string) {
	s.Helper()
	tool := exec.CommandContext(s.Context(), "../../scripts/tool.sh", "helm")
	tool.Stderr = os.Stderr
	path, err := tool.Output()
	s.must(err)
	helm := exec.CommandContext(s.Context(), strings.TrimSpace(string(path)), append([]string{
		"upgrade", "--install", "agent", "testdata/agent", "--kubeconfig", cluster.Kubeconfig, "--namespace", s.name, "--set", "image=" + image,
	}, args...)...)
	helm.Env = []string{"HOME=" + s.TempDir()}
	out, err := helm.CombinedOutput()
	require.NoError(s, err, "%s", out)
}

func adoptionSpec(subsets ...v1alpha1.Subset) v1alpha1.UnitedDaemonSetSpec {
	return v1alpha1.UnitedDaemonSetSpec{TargetRef: &v1alpha1.DaemonSetReference{Name: "agent"}, Subsets: subsets}
}

// awaitAdoptionUndone waits until the adoption of a DaemonSet is undone: it has its original spec again, and reports
// all its pods as up to date. before is a copy of the DaemonSet from before the adoption.
func (s *scenario) awaitAdoptionUndone(before *appsv1.DaemonSet) {
	s.Helper()
	set := &appsv1.DaemonSet{ObjectMeta: s.meta(before.Name)}
	s.awaitGone(&v1alpha1.UnitedDaemonSet{ObjectMeta: s.meta("agent")})
	s.await("the DaemonSet to be up to date", func() error {
		if err := read(s, set); err != nil {
			return err
		}
		if set.Status.ObservedGeneration != set.Generation || int(set.Status.UpdatedNumberScheduled) != len(s.nodes) || int(set.Status.NumberReady) != len(s.nodes) {
			return fmt.Errorf("it has %+v", set.Status)
		}
		return nil
	})
	require.Equal(s, before.Spec, set.Spec)
	for key := range set.Annotations {
		require.NotContains(s, key, v1alpha1.GroupVersion.Group)
	}
	s.awaitNodesWithoutDaemonLabels()
}

func TestHelmKeepsWorkingOnAnAdoptedDaemonSetAndAfterIt(t *testing.T) {
	for name, mode := range map[string][]string{
		"helm-apply": {"--server-side=true"}, "helm-merge": {"--server-side=false", "--set=duplicates=true"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, name)
			a, b := s.joinNodes(2, "a"), s.joinNodes(2, "b")
			s.helm(v1, mode...)
			s.awaitImage(v1, s.nodes...)
			before := &appsv1.DaemonSet{ObjectMeta: s.meta("agent")}
			s.must(read(s, before))

			d := s.createDaemonWithoutInvariantCheck("agent", adoptionSpec(v1alpha1.Subset{Name: "b", Pool: "b", Patch: imagePatch(v2)}))
			s.awaitImage(v2, b...)
			s.helm(v1, mode...)
			d.awaitPhase(v1alpha1.PhaseDone)
			require.Equal(t, []string{v1, v1, v1, v1, v2, v2}, imagesStarted(s), "neither adoption nor the same release again restarts a pod")

			// The chart would update every node at once. checkInvariants, which verifies the rollout's guarantees
			// below, allows one in each subset.
			s.helm(v3, mode...)
			s.awaitImage(v3, a...)
			d.awaitPhase(v1alpha1.PhaseDone)
			require.Len(t, s.nodesOfPodsCreatedWith(v2), len(b))

			s.must(cluster.Delete(t.Context(), d.UnitedDaemonSet))
			before.Spec.Template.Spec.Containers[0].Image = v3
			s.awaitAdoptionUndone(before)
			require.Len(t, s.nodesOfPodsCreatedWith(v3), len(a)+len(s.nodes), "releasing the DaemonSet restarts each node's pod once")
			require.Empty(t, checkInvariants(s.observedChanges).violations)

			// The controller owns no field that the chart could conflict with.
			s.helm(v3, append(mode, "--set=otherPool=d,maxUnavailable=4")...)
		})
	}
}

func TestUndoingAnAdoptionKeepsPodsThatWereNeverUpdated(t *testing.T) {
	for name, propagation := range map[string]metav1.DeletionPropagation{
		"background": metav1.DeletePropagationBackground, "foreground": metav1.DeletePropagationForeground,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, name)
			s.joinNodes(3, "a")
			b := s.joinNodes(1, "b")
			set := s.daemonSet(v1)
			s.create(set)
			s.awaitImage(v1, s.nodes...)
			d := s.createDaemon(adoptionSpec(v1alpha1.Subset{Name: "b", Pool: "b", Patch: imagePatch(v2)}))
			s.awaitImage(v2, b...)

			// With the foreground policy Kubernetes stops the updated pods itself, and no image is pulled first.
			d.edit(func() { d.Spec.Strategy.PrePull = new(false) })
			s.must(cluster.Delete(t.Context(), d.UnitedDaemonSet, client.PropagationPolicy(propagation)))
			s.awaitAdoptionUndone(set)
			require.Equal(t, []string{v1, v1, v1, v1, v1, v2}, imagesStarted(s))
		})
	}
}

func TestADaemonSetToAdoptThatIsMissingOrHasAnotherOwnerIsReported(t *testing.T) {
	s := newScenario(t, "target")
	s.joinNodes(1, "a")
	d := s.createDaemonWithoutInvariantCheck("agent", adoptionSpec())
	d.awaitPhase(v1alpha1.PhaseInvalid)
	require.Equal(t, "DaemonSet agent does not exist in namespace target", d.Status.Subsets[0].Message)
	s.create(s.daemonSet(v1))
	d.awaitPhase(v1alpha1.PhaseDone)

	second := s.createDaemonWithoutInvariantCheck("rival", adoptionSpec(v1alpha1.Subset{Name: "a", Pool: "a", Patch: imagePatch(v2)}))
	second.awaitPhase(v1alpha1.PhaseInvalid)
	require.Contains(t, second.Status.Subsets[0].Message, "belongs to the UnitedDaemonSet with the ID "+d.ID())
	s.must(cluster.Delete(t.Context(), second.UnitedDaemonSet))
	s.awaitGone(second.UnitedDaemonSet)

	set := &appsv1.DaemonSet{ObjectMeta: s.meta("agent")}
	s.must(read(s, set))
	require.Equal(t, appsv1.OnDeleteDaemonSetStrategyType, set.Spec.UpdateStrategy.Type, "it is still adopted")
	require.Equal(t, []string{v1}, imagesStarted(s))
}
