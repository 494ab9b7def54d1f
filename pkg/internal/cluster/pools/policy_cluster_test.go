//go:build e2e

package pools

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// closedWindow opens in twelve hours.
func closedWindow() *apps.Window {
	return &apps.Window{Start: fmt.Sprintf("0 %d * * *", (time.Now().UTC().Hour()+12)%24), Duration: metav1.Duration{Duration: time.Hour}}
}

func (s *testCluster) awaitPhase(pool string, phase apps.Phase) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	require.NoError(s, s.cluster.Await(ctx, string(phase), func() error {
		if status := s.agent().SubsetStatus(daemons.Pool{Name: pool}); status == nil || status.Phase != phase {
			return fmt.Errorf("%+v", status)
		}
		return nil
	}))
}

func (s *testCluster) poolRollouts() []apps.PoolRollout {
	var list apps.PoolRolloutList
	require.NoError(s, s.cluster.List(s.Context(), &list))
	return list.Items
}

// upgradeWithRecord runs Upgrade while the cluster stores the current record.
func (s *testCluster) upgradeWithRecord(opts UpgradeOptions) {
	s.Helper()
	ctx, record := s.Context(), s.current.Record.Clone()
	record.Image.Root.Digest = v1.Hash{Algorithm: "sha256", Hex: strings.Repeat("0", 64)}
	record.PutHost(clusterfile.Host{Address: "plane", ControlPlane: true}, state.HostEntry{Address: "plane", Node: "plane"})
	data, err := record.Encode()
	require.NoError(s, err)
	secret := &corev1.Secret{ObjectMeta: render.KubeSystemMeta(nodeconfig.RecordSecret), Data: data, Type: "yurtadm.io/cluster-record"}
	require.NoError(s, s.cluster.Create(ctx, secret))
	other, err := session.Open(ctx, session.Home(s.TempDir()), session.ClusterSelection{Kubeconfig: s.cluster.Kubeconfig}, s.session.Out)
	require.NoError(s, err)
	require.NoError(s, Upgrade(ctx, other, opts))
	s.current.Record.PinnedPools = other.StoredRecord.PinnedPools
	require.NoError(s, s.cluster.Delete(ctx, secret))
}

func TestTheRolloutPolicyFollowsTheSpec(t *testing.T) {
	s, ctx := newShopCluster(t), t.Context()
	s.pace = daemons.Pace{}
	one, two := daemons.Pool{Name: "one"}, daemons.Pool{Name: "two"}
	till := func() poolapps.Application {
		application := poolapps.New("till")
		require.NoError(t, application.Refresh(ctx, s.session.API))
		return application
	}
	// Pool one runs till 1 with its own greeting, "moin". The chart's default is "hello".
	pods, tillPods, shipped, window := s.agentPodUIDs(), s.awaitTill("one", "1", "moin"), s.agent().Spec.Strategy, closedWindow()

	t.Log("The policy reaches daemons and applications, and restarts no pod.")
	s.apply(func(d *state.Desired) {
		d.Record.Spec.Rollout = rolloutpolicy.Policy{MaxUnavailable: new(intstr.FromInt32(2)), OnFailure: apps.FailureRollback}
		d.Record.Pool("one").Rollout.Window = window
	})
	require.Equal(t, "2", s.agent().Spec.Strategy.MaxUnavailable.String())
	require.Equal(t, window, s.agent().SubsetStrategy(one).Window)
	require.Equal(t, apps.FailureRollback, till().Spec.Strategy.OnFailure)
	require.Equal(t, window, till().Settings(one).Strategy.Window)

	t.Log("An edit is drift, for apply and for init.")
	edit := func() {
		require.NoError(t, new(s.agent()).Edit(ctx, s.session.API, func(d daemons.Daemon) error {
			d.Spec.Strategy.OnFailure, d.EnsurePoolSubset(one).Strategy.Window = apps.FailurePause, nil
			return nil
		}))
	}
	edit()
	drift := actions(s.apply(noChange), stepid.SetRolloutPolicy)
	require.Contains(t, drift, "drift: change rollout.onFailure of agent from Pause to Rollback")
	require.Contains(t, drift, "drift: change rollout.window of agent in pool one from none to")
	edit()
	require.NoError(t, steps.Do(ctx, s.session, SetPolicy(s.session, s.current)))
	require.Empty(t, s.plan(s.current).Summary.Changes)
	require.Equal(t, pods, s.agentPodUIDs())
	require.Equal(t, tillPods, s.awaitTill("one", "1", "moin"))

	t.Log("A flag lasts for its run. The window holds its pool.")
	setImage := UpgradeOptions{Scope: Scope{Daemon: "agent"}, ContainerImages: map[string]string{"agent": "agent:7"}, Pace: daemons.Pace{Budget: new(intstr.FromInt32(9))}}
	setImage.Pools = []string{"two"}
	s.upgradeWithRecord(setImage)
	require.Nil(t, s.agent().SubsetStrategy(two))
	setImage.Pools, setImage.NoWait = []string{"one"}, true
	s.upgradeWithRecord(setImage)
	s.awaitPhase("one", apps.PhaseWaitingForWindow)
	s.apply(noChange)
	require.Equal(t, "9", s.agent().SubsetStrategy(one).MaxUnavailable.String())

	t.Log("Without the policy and the overrides, the daemon is as the image has it.")
	s.forceConflicts = true
	changes := s.apply(func(d *state.Desired) { d.Record.PinnedPools = nil })
	s.apply(func(d *state.Desired) { d.Record.CopyRolloutPolicy(&clusterfile.Cluster{}) })
	require.Contains(t, actions(changes, stepid.UpdateDaemonInPool), "update agent from 7 to 1 in pool two")
	require.Equal(t, "agent:1", s.pods()["two"].Spec.Containers[0].Image)
	require.Equal(t, pods[1], s.agentPodUIDs()[1]) // The order is the nodes plane, one and two.
	require.Equal(t, shipped, s.agent().Spec.Strategy)
	require.Equal(t, shipped.Waves, cmp.Or(s.agent().SubsetStrategy(one), &shipped).Waves)
	require.Nil(t, cmp.Or(s.agent().SubsetStrategy(one), &shipped).Window)
	require.Zero(t, till().Spec.Strategy)
	require.Nil(t, till().Settings(one).Strategy.Window)
}

func TestWavesOfPoolsOutliveApply(t *testing.T) {
	t.Parallel()
	// Each image has a tag, and a setting that configValues returns for the nodes plane, one and two.
	s, ctx := newTestCluster(t, agentImage("1", "10")), t.Context()
	s.apply(func(d *state.Desired) {
		d.Image, d.PinnedImages = agentImage("2", "20"), nil
		d.Record.Spec.PoolWaves.Waves = []intstr.IntOrString{intstr.FromInt32(1)}
	})
	require.Len(t, s.poolRollouts(), 1)

	t.Log("Apply does not wait for the window, and the pools do.")
	s.noWait = true
	changes := s.apply(func(d *state.Desired) { d.Image, d.Record.Spec.Rollout.Window = agentImage("3", "30"), closedWindow() })
	require.Equal(t, "update the pools in waves: poolWaves 1", actions(changes, stepid.RollOutPools))
	s.awaitPhase("one", apps.PhaseWaitingForWindow)
	s.awaitPhase("two", apps.PhaseWaitingForPoolWave)
	require.Equal(t, []string{"30", "20", "20"}, s.configValues())
	require.Nil(t, s.agent().Spec.Subset(apps.DefaultSubset))
	require.Contains(t, strings.Join(s.plan(s.current).Summary.Notes, "\n"), "is in progress, and continues")

	t.Log("The previous image cancels the rollout.")
	pods := s.agentPodUIDs()
	s.apply(toImage(agentImage("2", "20")))
	s.awaitPhase("one", apps.PhaseDone)
	s.awaitPhase("two", apps.PhaseDone)
	require.Equal(t, pods[1:], s.agentPodUIDs()[1:])

	t.Log("An apply is killed during the first soak. Later ones neither restart nor skip a wave.")
	s.noWait = false
	p := s.plan(s.changed(func(d *state.Desired) {
		d.Image, d.Record.Spec.Rollout.Window, d.Record.Spec.PoolWaves.Soak = agentImage("4", "40"), nil, &metav1.Duration{Duration: time.Hour}
	}))
	killed, kill := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- p.Run(killed, s.session.Out) }()
	var started apps.PoolRollout
	require.Eventually(t, func() bool {
		for _, started = range s.poolRollouts() {
			if started.Status.Phase == apps.PhaseSoaking {
				return true
			}
		}
		return false
	}, time.Minute, 100*time.Millisecond)
	kill()
	require.Error(t, <-ended)
	s.noWait = true
	for _, startTime := range []*metav1.Time{new(metav1.Now()), nil} {
		s.current.Record.ApplyStartTime = startTime
		require.NoError(t, s.plan(s.current).Run(ctx, s.session.Out))
		require.Len(t, s.poolRollouts(), 1)
		require.Equal(t, started.Status.SoakingSince, s.poolRollouts()[0].Status.SoakingSince)
		s.awaitPhase("two", apps.PhaseWaitingForPoolWave)
		require.Equal(t, []string{"40", "40", "20"}, s.configValues())
	}
	require.NoError(t, s.cluster.Patch(ctx, &started, client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"soak":"1s"}}`))))
	s.awaitPhase("two", apps.PhaseDone)
	require.Equal(t, []string{"40", "40", "40"}, s.configValues())
}

func TestAPoolWhoseImageLacksAnApplicationKeepsIt(t *testing.T) {
	s, ctx := newShopCluster(t), t.Context()
	lacking := map[string]*source.ClusterImage{"two": {Image: agentImage("1", "10")}}
	s.apply(func(d *state.Desired) { d.PinnedImages = lacking })
	pods := s.awaitTill("two", "1", "hello")

	t.Log("Recreating the application does not uninstall it there.")
	require.NoError(t, s.cluster.Delete(ctx, poolapps.New("till").PoolApplication))
	s.apply(noChange)
	application := poolapps.New("till")
	require.NoError(t, application.Refresh(ctx, s.session.API))
	require.Equal(t, application.Spec.DefaultRevision, application.RevisionOf(daemons.Pool{Name: "two"}))
	require.Equal(t, pods, s.awaitTill("two", "1", "hello"))

	t.Log("The pool keeps its version while it is pinned, and the plan says so.")
	const agentTag, tillTag = "1", "2"
	next := tillImage(t, agentTag, tillTag)
	p := s.plan(s.changed(func(d *state.Desired) { d.Image, d.Blobs = next.Image, next.Blobs }))
	require.Contains(t, strings.Join(p.Summary.Notes, "\n"), "application till stays as it is in the pinned pools whose image does not have it (two)")
	require.NoError(t, p.Run(ctx, s.session.Out))
	s.awaitTill("one", "2", "moin")
	require.Equal(t, pods, s.awaitTill("two", "1", "hello"))
	s.apply(func(d *state.Desired) { d.PinnedImages = nil })
	s.awaitTill("two", "2", "hello")
}
