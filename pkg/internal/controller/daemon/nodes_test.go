package daemon

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const testID = "agent-0123456789"

func TestStateRoundTripsThroughNodeLabels(t *testing.T) {
	id := (&v1alpha1.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("a", 253)}}).ID()
	const noCollision, oneCollision = 0, 1 // The count of hash collisions gives the same (nil) template another name.
	old, next := revisionName(id, nil, noCollision), revisionName(id, nil, oneCollision)
	for _, c := range []struct {
		adopted bool
		state   rollout.State
	}{
		{false, rollout.State{}},
		{false, rollout.State{DaemonSets: []string{old}, Pull: rollout.Pull{Revision: next, Since: 1 << 33}}},
		{false, rollout.State{Move: rollout.Move{Stage: rollout.Settling, To: next, Since: 1 << 33, SkipsBudget: true}}},
		{false, rollout.State{Move: rollout.Move{Stage: rollout.Removing, To: next}}},
		{false, rollout.State{DaemonSets: []string{next}, Move: rollout.Move{Stage: rollout.Soaking, To: next, Since: 1 << 33, Restarts: 1<<31 - 1}}},
		{true, rollout.State{}},
		{true, rollout.State{DaemonSets: []string{rollout.AdoptedDaemonSet}}},
		{true, rollout.State{DaemonSets: []string{rollout.AdoptedDaemonSet, next}, Move: rollout.Move{Stage: rollout.Moving, To: rollout.AdoptedDaemonSet}}},
	} {
		labels := encodeState(id, c.adopted, c.state)
		require.Empty(t, validation.ValidateLabels(labels, nil))
		labels[nodeLabel(testID, old)] = ""
		got := newCachedNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}, nil).daemonRolloutState(id, c.adopted)
		require.True(t, c.state.Equal(got), "wrote %+v, read %+v", c.state, got)
		require.NotContains(t, labelChanges(id, labels, nil), nodeLabel(testID, old), "another daemon's label stays")
	}
}

func TestInvalidMoveLabelCountsAgainstTheBudget(t *testing.T) {
	// A valid label is v1.STAGE.REVISION.SINCE.RESTARTS.SKIPS_BUDGET.
	for _, value := range []string{"", "v2.moving.r1.0.0.true", "v1.unknown.r1.0.0.true"} {
		require.Equal(t, rollout.Move{Stage: rollout.Moving}, decodeMove(value))
	}
}

// newStoreWithNode returns a store whose watch has delivered one node, and delivers no more events.
func newStoreWithNode(t *testing.T, funcs interceptor.Funcs) (*nodeStore, *corev1.Node) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "edge"}}
	api := fake.NewClientBuilder().WithInterceptorFuncs(funcs).Build()
	require.NoError(t, api.Create(t.Context(), node))
	store := newNodeStore(api, api)
	store.observe(node)
	return store, node
}

func labelPatch(node *corev1.Node, revision string) nodePatch {
	return nodePatch{ResourceVersion: node.ResourceVersion, Labels: map[string]*string{nodeLabel(testID, revision): new("")}}
}

func onlyNode(t *testing.T, store *nodeStore) rollout.Node {
	const adopted = false
	nodes, _, err := store.snapshot(t.Context(), testID, adopted)
	require.NoError(t, err)
	require.Len(t, nodes, 1)
	return nodes[0]
}

func TestAPlanSeesTheControllersOwnWritesWhileTheWatchLags(t *testing.T) {
	store, node := newStoreWithNode(t, interceptor.Funcs{})
	require.NoError(t, store.patch(t.Context(), node.Name, labelPatch(node, "r1")))
	require.False(t, store.observe(node))
	require.Equal(t, []string{"r1"}, onlyNode(t, store).State.DaemonSets)

	require.NoError(t, store.patch(t.Context(), node.Name, labelPatch(node, "r2")))
	require.Equal(t, []string{"r1"}, onlyNode(t, store).State.DaemonSets, "a change planned for an older version of the node is dropped")
}

func TestPlanSeesAWriteWhoseResponseWasLost(t *testing.T) {
	store, node := newStoreWithNode(t, interceptor.Funcs{
		Patch: func(ctx context.Context, api client.WithWatch, object client.Object, patch client.Patch, _ ...client.PatchOption) error {
			require.NoError(t, api.Patch(ctx, object.DeepCopyObject().(client.Object), patch))
			return context.DeadlineExceeded
		},
	})
	require.ErrorIs(t, store.patch(t.Context(), node.Name, labelPatch(node, "r1")), context.DeadlineExceeded)
	require.Equal(t, []string{"r1"}, onlyNode(t, store).State.DaemonSets)
}

func TestANewLeaderDoesNotPlanOnAWatchThatMissedWrites(t *testing.T) {
	store, node := newStoreWithNode(t, interceptor.Funcs{})
	updated := node.DeepCopy()
	require.NoError(t, store.client.Update(t.Context(), updated))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorContains(t, store.waitUntilCurrent(ctx), "lags behind")
	store.observe(updated)
	require.NoError(t, store.waitUntilCurrent(t.Context()))
}

func TestNodeClockSkewDoesNotAffectLivenessOrReconnectTime(t *testing.T) {
	for _, skew := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		store, node := newStoreWithNode(t, interceptor.Funcs{})
		first := &lease{ObjectMeta: node.ObjectMeta, renewed: time.Now().Add(skew), duration: 40 * time.Second}
		store.observeLease(nil, first)
		require.True(t, onlyNode(t, store).LeaseFreshUntil.Before(time.Now()))
		store.observeLease(first, &lease{ObjectMeta: node.ObjectMeta, renewed: first.renewed.Add(time.Second), duration: first.duration})
		require.WithinDuration(t, time.Now().Add(20*time.Second), onlyNode(t, store).LeaseFreshUntil, 10*time.Second)

		for _, ready := range []corev1.ConditionStatus{corev1.ConditionUnknown, corev1.ConditionFalse} {
			node = node.DeepCopy()
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastTransitionTime: metav1.NewTime(first.renewed)}}
			require.True(t, store.observe(node))
			require.Equal(t, ready == corev1.ConditionUnknown, onlyNode(t, store).Offline)
		}
		require.WithinDuration(t, time.Now(), onlyNode(t, store).ReadyChangedAt, time.Minute)
	}
}
