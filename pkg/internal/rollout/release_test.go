package rollout_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const releaseTick = 5 * time.Second

// simulatedShop is a pool with one node and one application. The revision "crash" has a pod in a crash loop, "stuck"
// has one that is never ready, and the hook of "hook" fails while failsHooks is set.
type simulatedShop struct {
	in         rollout.ReleaseInput
	failsHooks bool
	// health is that of any other revision.
	health rollout.ReleaseHealth
	// begun lists every operation, and pulled the revision whose images are on the node.
	begun  []v1alpha1.HelmOperation
	pulled string
}

func newSimulatedShop(name string) *simulatedShop {
	s := &simulatedShop{in: rollout.ReleaseInput{Now: time.Unix(1e9, 0), Pool: name, Spec: &v1alpha1.PoolApplicationSpec{}, Values: "a", Nodes: 1, ReadyNodes: 1}}
	s.upgrade("1")
	s.run(time.Minute)
	s.begun = nil
	return s
}

func (s *simulatedShop) upgrade(revision string) {
	s.in.Revision, s.in.Settings.Revision = revision, revision
}

// step plans once. isBusy is whether Helm or a pull needs more time.
func (s *simulatedShop) step(isBusy bool) {
	in, installed := &s.in, s.in.Status.Installed
	in.Now, in.Result, in.Preparation, in.Health = in.Now.Add(releaseTick), nil, nil, s.health
	if !isBusy {
		if in.Result = (&rollout.HelmResult{}); installed.Revision == "hook" && s.failsHooks {
			in.Result.Error = "the hook failed"
		}
	}
	switch installed.Revision {
	case "crash":
		in.Health = rollout.ReleaseHealth{Problem: "not ready", Pods: []rollout.ReleasePod{{Pod: rollout.Pod{Created: installed.StartedAt.Time, CrashLooping: true, Restarts: 3}}}}
	case "stuck":
		in.Health.Problem = "not ready"
	}
	plan := rollout.PlanRelease(*in)
	if plan.Prepare != "" && !isBusy {
		if in.Preparation = (&rollout.Preparation{}); plan.PrePull {
			s.pulled = plan.Prepare
		}
		plan = rollout.PlanRelease(*in)
	}
	if in.Status = plan.Status; in.Status.Installed.EndedAt == nil && in.Status.Installed.StartedAt.Time.Equal(in.Now) {
		s.begun = append(s.begun, in.Status.Installed.HelmOperation)
	}
}

// run returns the phase and the installed revision after a time.
func (s *simulatedShop) run(duration time.Duration) string {
	for range duration / releaseTick {
		s.step(false)
	}
	return fmt.Sprint(s.in.Status.Phase, " ", s.in.Status.Installed.Revision)
}

func TestAnUpgradeOfAReleaseWaitsForEachCondition(t *testing.T) {
	daemonIs := func(phase v1alpha1.Phase) *rollout.PoolComponent {
		return &rollout.PoolComponent{Name: "cni", Status: &v1alpha1.SubsetStatus{Phase: phase}}
	}
	for _, c := range []struct {
		phase v1alpha1.Phase
		hold  func(*rollout.ReleaseInput)
	}{
		{v1alpha1.PhasePaused, func(in *rollout.ReleaseInput) { in.Settings.Paused = true }},
		{v1alpha1.PhaseWaitingForPoolWave, func(in *rollout.ReleaseInput) { in.Settings.PoolRollout = "missing" }},
		{v1alpha1.PhaseOnlyOfflineLeft, func(in *rollout.ReleaseInput) { in.ReadyNodes = 0 }},
		{v1alpha1.PhaseOnlyOfflineLeft, func(in *rollout.ReleaseInput) { in.Nodes, in.NotReadyNodeWithPod = 2, "box-2" }},
		{v1alpha1.PhaseProgressing, func(in *rollout.ReleaseInput) { in.UnfinishedDaemon = daemonIs(v1alpha1.PhaseSoaking) }},
		{v1alpha1.PhaseBlocked, func(in *rollout.ReleaseInput) { in.UnfinishedDaemon = daemonIs(v1alpha1.PhaseFailed) }},
		{v1alpha1.PhaseInvalid, func(in *rollout.ReleaseInput) { in.InvalidReason = "the values were deleted" }},
		{v1alpha1.PhaseWaitingForWindow, func(in *rollout.ReleaseInput) {
			in.Settings.Strategy.Window = &v1alpha1.Window{Start: "0 12 * * *", Duration: metav1.Duration{Duration: time.Hour}}
		}},
	} {
		s := newSimulatedShop("north")
		s.upgrade("2")
		free := s.in
		c.hold(&s.in)
		require.Equal(t, string(c.phase)+" 1", s.run(time.Hour))
		require.Empty(t, s.begun)

		free.Now, free.Status = s.in.Now, s.in.Status
		s.in = free
		require.Equal(t, "Done 2", s.run(time.Minute))
		require.Equal(t, "2", s.pulled)
	}
}

func TestAFailedUpgradeOfAReleaseStaysFailedUntilARetry(t *testing.T) {
	for revision, timeToFail := range map[string]time.Duration{"crash": time.Minute, "hook": time.Minute, "stuck": 11 * time.Minute} {
		for policy, want := range map[v1alpha1.FailurePolicy]string{v1alpha1.FailurePause: "Failed " + revision, v1alpha1.FailureRollback: "RolledBack 1"} {
			s := newSimulatedShop("north")
			s.failsHooks, s.in.Spec.Strategy.OnFailure = true, policy
			s.upgrade(revision)
			require.Equal(t, want, s.run(timeToFail))
			operations := len(s.begun)
			require.Equal(t, want, s.run(time.Hour))
			require.Len(t, s.begun, operations)
			require.Equal(t, "1", s.in.Status.StableRevision)
			require.True(t, s.in.Status.History[1].Failed)

			s.failsHooks, s.in.Settings.RetriedAt = false, new(metav1.NewMicroTime(s.in.Now))
			if result := s.run(timeToFail); revision == "hook" {
				require.Equal(t, "Done hook", result)
			}
			require.Equal(t, revision, s.begun[operations].Revision)
		}
	}
}

func TestAFailedFirstInstallationIsRepeatedLessAndLessOften(t *testing.T) {
	s := newSimulatedShop("north")
	s.failsHooks, s.in.Status = true, v1alpha1.PoolReleaseStatus{}
	s.upgrade("hook")
	s.run(2 * time.Hour)
	require.InDelta(t, 10, len(s.begun), 3)
	s.failsHooks = false
	require.Equal(t, "Done hook", s.run(time.Hour))
}

func TestTheDeadlineOfAReleaseStartsAgainAfterAnOutage(t *testing.T) {
	s := newSimulatedShop("north")
	s.upgrade("stuck")
	s.run(9 * time.Minute)
	s.in.ReadyNodes = 0
	require.Equal(t, "OnlyOfflineLeft stuck", s.run(24*time.Hour))
	s.in.ReadyNodes = 1
	require.Equal(t, "Progressing stuck", s.run(9*time.Minute))
	require.Equal(t, "Failed stuck", s.run(2*time.Minute))
}

func TestTheFirstNodeOfAPoolThatWaitsForItsWaveGetsTheStableRevision(t *testing.T) {
	s := newSimulatedShop("north")
	s.in.Status, s.in.Nodes, s.in.ReadyNodes = v1alpha1.PoolReleaseStatus{}, 0, 0
	require.Equal(t, "Done none", s.run(time.Minute))
	s.upgrade("2")
	s.in.Settings.PoolRollout = "waves"
	s.run(time.Minute)
	s.in.Nodes, s.in.ReadyNodes = 1, 1
	require.Equal(t, "WaitingForPoolWave 1", s.run(time.Minute))
}

func TestTheHistoryOfAReleaseIsBoundedAndKeepsItsStableRevision(t *testing.T) {
	s := newSimulatedShop("north")
	s.in.Settings.Paused = true
	for i := range 30 {
		s.upgrade(fmt.Sprint("v", i))
		s.step(false)
	}
	require.Len(t, s.in.Status.History, 11)
	require.Equal(t, "1", s.in.Status.History[0].Revision)
}

func TestInvariantsOfReleasesHoldAtEveryStepOfRandomPoolWaves(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random, target := rand.New(rand.NewPCG(seed, 0)), []string{"2", "crash", "stuck"}[seed%3]
			poolRollout := &v1alpha1.PoolRollout{ObjectMeta: metav1.ObjectMeta{Name: "waves"}, Spec: v1alpha1.PoolRolloutSpec{
				Waves: []v1alpha1.PoolWave{{UpTo: intstr.FromInt32(1)}, {UpTo: intstr.FromString("50%")}}, OnFailure: v1alpha1.FailureRollback,
			}}
			var shops []*simulatedShop
			for i := range 3 + random.IntN(6) {
				s := newSimulatedShop(fmt.Sprint("shop-", i))
				s.upgrade(target)
				s.in.Settings.PoolRollout, shops = poolRollout.Name, append(shops, s)
			}
			for tick := range 1000 {
				isCalm := tick >= 400
				var pools []rollout.Pool
				for _, s := range shops {
					s.disturb(random, isCalm)
					// A pool's plan may be late, as after a restart of the controller.
					if s.in.PoolRollout = poolRollout; isCalm || random.IntN(4) > 0 {
						s.stepAndCheck(t, !isCalm && random.IntN(2) == 0)
					} else {
						s.in.Now = s.in.Now.Add(releaseTick)
					}
					member := rollout.PoolComponent{Name: "till"}
					if s.in.Status.PoolRollout.Name != "" {
						member.Status = s.in.Status.AsSubset()
					}
					pools = append(pools, rollout.Pool{Name: s.in.Pool, Daemons: []rollout.PoolComponent{member}})
				}
				var watchedSinceAlways time.Time
				poolRollout.Status, _ = rollout.PlanPools(poolRollout, pools, watchedSinceAlways, shops[0].in.Now)
				require.True(t, target == "2" || poolRollout.Status.Wave <= 1, "a wave has passed with a broken revision")
			}

			wantPhase, wantRevision := v1alpha1.PhaseDone, target
			if target != "2" {
				wantPhase, wantRevision = v1alpha1.PhaseRolledBack, "1"
			}
			require.Equal(t, wantPhase, poolRollout.Status.Phase, poolRollout.Status.Message)
			reached := 0
			for _, s := range shops {
				require.Equal(t, wantRevision, s.in.Status.Installed.Revision)
				settled := s.in.Status
				s.run(time.Hour)
				require.Equal(t, settled, s.in.Status, "an idle pool must get no writes")
				if slices.ContainsFunc(s.begun, func(o v1alpha1.HelmOperation) bool { return o.Revision == target }) {
					reached++
				}
			}
			require.True(t, target == "2" || reached <= 2, "%d pools got a broken revision", reached)
		})
	}
}

// disturb disconnects and pauses the pool, and keeps its daemons busy, at random.
func (s *simulatedShop) disturb(random *rand.Rand, isCalm bool) {
	switch event := random.IntN(60); {
	case isCalm || event < 3:
		s.in.ReadyNodes, s.in.Settings.Paused, s.in.UnfinishedDaemon = 1, false, nil
	case event == 3:
		s.in.ReadyNodes = 0
	case event == 4:
		s.in.Settings.Paused = true
	case event == 5:
		s.in.UnfinishedDaemon = &rollout.PoolComponent{Name: "cni"}
	}
}

func (s *simulatedShop) stepAndCheck(t *testing.T, isBusy bool) {
	before, waves := len(s.begun), &s.in.PoolRollout.Status
	s.step(isBusy)
	require.Contains(t, []string{"1", "2"}, s.in.Status.StableRevision, "a revision is stable only after it has worked")
	if len(s.begun) == before {
		return
	}
	require.True(t, s.in.ReadyNodes > 0 && !s.in.Settings.Paused, "an offline or paused pool was changed")
	if revision := s.begun[before].Revision; revision != "1" {
		require.True(t, waves.FailedAt == nil && (waves.InLastWave() || slices.Contains(waves.StartedPools, s.in.Pool)), "the pool was changed outside its wave")
		require.Nil(t, s.in.UnfinishedDaemon, "the application was upgraded before a daemon")
		require.Equal(t, revision, s.pulled, "the application was upgraded without its images")
	}
}

func TestAFailedRevisionDoesNotReturnWithAReplacedNode(t *testing.T) {
	s := newSimulatedShop("north")
	s.in.Spec.Strategy.OnFailure = v1alpha1.FailureRollback
	s.upgrade("crash")
	s.run(time.Minute)
	for _, nodes := range []int{0, 1} {
		s.in.Nodes, s.in.ReadyNodes = nodes, nodes
		require.Equal(t, "RolledBack 1", s.run(time.Minute))
	}
}

func TestABriefProblemLateInALongSoakOnlyRestartsTheSoak(t *testing.T) {
	s := newSimulatedShop("north")
	s.in.Spec.Strategy.Soak = &metav1.Duration{Duration: time.Hour}
	s.upgrade("2")
	s.run(30 * time.Minute)
	s.health.Problem = "a probe has failed"
	require.Equal(t, "Progressing 2", s.run(time.Minute))
	s.health.Problem = ""
	require.Equal(t, "Soaking 2", s.run(59*time.Minute))
	require.Equal(t, "Done 2", s.run(2*time.Minute))
}

func TestAStableReleaseThatCrashesIsRolledBackDespiteAnOfflineNodeAndItsWindow(t *testing.T) {
	s := newSimulatedShop("north")
	s.in.Settings.PoolRollout, s.in.PoolRollout = "waves", &v1alpha1.PoolRollout{
		Spec: v1alpha1.PoolRolloutSpec{OnFailure: v1alpha1.FailureRollback}, Status: v1alpha1.PoolRolloutStatus{StartedPools: []string{"north"}},
	}
	s.upgrade("2")
	require.Equal(t, "Done 2", s.run(time.Minute))
	s.in.Spec.Strategy.Window = &v1alpha1.Window{Start: "0 12 * * *", Duration: metav1.Duration{Duration: time.Hour}}
	s.in.Nodes, s.in.NotReadyNodeWithPod, s.health.Pods = 2, "box-2", []rollout.ReleasePod{{Pod: rollout.Pod{CrashLooping: true, Restarts: 3}}}
	require.Equal(t, "Failed 2", s.run(time.Minute))
	s.in.PoolRollout.Status.FailedAt = &metav1.Time{Time: s.in.Now}
	require.Equal(t, "RolledBack 1", s.run(time.Minute))
}
