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

// paceSimulator simulates a workload, its controller and the pace controller. A gated pod still has its scheduling
// gate. A plan ungates pods to replace lost ones (Replace), or as part of a ramp (Start).
type paceSimulator struct {
	policy v1alpha1.PacePolicy
	rollout.Workload
	now     time.Time
	created int
}

// newPaceSimulator uses the waves 2 (soak 1m), 50% (5 at a time) and the rest (20 at a time).
func newPaceSimulator(running int) *paceSimulator {
	p := &paceSimulator{now: time.Unix(1e9, 0), Workload: rollout.Workload{Template: "v1"}}
	p.policy.Spec = v1alpha1.PacePolicySpec{
		MaxStarting: new(intstr.FromInt32(20)),
		Waves: []v1alpha1.PaceWave{
			{UpTo: intstr.FromInt32(2), Soak: &metav1.Duration{Duration: time.Minute}},
			{UpTo: intstr.FromString("50%"), MaxStarting: new(intstr.FromInt32(5))},
		},
	}
	p.scale(running)
	for i := range p.Pods {
		p.Pods[i].Gated = false
	}
	p.markReady()
	p.step()
	return p
}

func (p *paceSimulator) add(n int) {
	for range n {
		p.created++
		p.Pods = append(p.Pods, rollout.PacedPod{Name: fmt.Sprintf("pod-%03d", p.created), Created: p.now, Gated: true})
	}
}

func (p *paceSimulator) scale(n int) {
	p.Desired = n
	p.add(n - len(p.Pods))
	// A ReplicaSet deletes its unscheduled pods first.
	for len(p.Pods) > n {
		i := slices.IndexFunc(p.Pods, func(pod rollout.PacedPod) bool { return pod.Gated })
		p.deletePod(max(i, 0))
	}
}

func (p *paceSimulator) deletePod(i int) { p.Pods = slices.Delete(p.Pods, i, i+1) }

func (p *paceSimulator) markReady() {
	for i, pod := range p.Pods {
		if !pod.Gated && pod.ReadySince.IsZero() {
			p.Pods[i].ReadySince = p.now
		}
	}
}

func (p *paceSimulator) pod(name string) *rollout.PacedPod {
	return &p.Pods[slices.IndexFunc(p.Pods, func(pod rollout.PacedPod) bool { return pod.Name == name })]
}

func (p *paceSimulator) step() rollout.PacePlan {
	p.now = p.now.Add(time.Millisecond)
	plan := rollout.Pace(&p.policy, p.Workload, p.now)
	p.policy.Status = plan.Status
	for _, name := range plan.Replace {
		p.pod(name).Gated = false
	}
	for _, name := range plan.Start {
		p.pod(name).Gated, p.pod(name).Ramp = false, plan.Status.Ramp.ID
	}
	return plan
}

// finish makes every pod ready, and returns how many were ungated at each step.
func (p *paceSimulator) finish(t *testing.T) (batches []int) {
	t.Helper()
	for range 1000 {
		plan := p.step()
		if plan.Status.Ramp == nil {
			return batches
		}
		batches = append(batches, len(plan.Start))
		p.markReady()
		p.now = p.now.Add(plan.Requeue)
	}
	require.Fail(t, "the ramp never ends", p.policy.Status.Message)
	return nil
}

func TestAScaleUpStartsSlowlyAndSpeedsUp(t *testing.T) {
	for _, running := range []int{0, 1000} {
		p := newPaceSimulator(running)
		p.scale(running + 50)
		require.Equal(t, []int{2, 0, 5, 5, 5, 5, 3, 20, 5}, p.finish(t), "from %d pods", running)
		require.EqualValues(t, running+50, p.policy.Status.Baseline)
	}
}

func TestSoakRestartsWhenAPodOfTheWaveBecomesUnready(t *testing.T) {
	p := newPaceSimulator(0)
	p.scale(10)
	canary := p.step().Start[0]
	p.markReady()
	require.Equal(t, time.Minute, p.step().Requeue)

	p.now = p.now.Add(59 * time.Second)
	p.pod(canary).ReadySince = time.Time{}
	require.Contains(t, p.step().Status.Message, canary)
	p.now = p.now.Add(time.Hour)
	p.markReady()
	plan := p.step()
	require.Empty(t, plan.Start)
	require.Equal(t, time.Minute, plan.Requeue)
}

func TestReplacementPodsAreUngatedImmediately(t *testing.T) {
	p := newPaceSimulator(30)
	p.Pods = p.Pods[25:]
	p.step()
	p.scale(30)
	plan := p.step()
	require.Len(t, plan.Replace, 25)
	require.Nil(t, plan.Status.Ramp)
}

func TestAScaleUpAfterAScaleDownIsPacedAgain(t *testing.T) {
	p := newPaceSimulator(30)
	p.scale(4)
	p.step()
	p.scale(30)
	plan := p.step()
	require.Empty(t, plan.Replace)
	require.Len(t, plan.Start, 2)
}

func TestScaleUpDuringARampDoesNotRestartIt(t *testing.T) {
	p := newPaceSimulator(0)
	p.policy.Spec.Waves[0].Soak = nil
	p.scale(20)
	id := p.step().Status.Ramp.ID
	p.markReady()
	p.step()
	p.scale(60)
	p.markReady()
	plan := p.step()
	require.Equal(t, &v1alpha1.PaceRamp{ID: id, Template: "v1", Wave: 2}, plan.Status.Ramp)
	require.Len(t, plan.Start, 5)
}

func TestASurgingUpdateGoesThroughTheWavesOnePodAtATime(t *testing.T) {
	p := newPaceSimulator(10)
	p.Template, p.Updating = "v2", true
	var waves []int32
	for range 10 {
		p.add(1)
		plan := p.step()
		if len(plan.Start) == 0 {
			p.now = p.now.Add(plan.Requeue)
			plan = p.step()
		}
		require.Len(t, plan.Start, 1)
		waves = append(waves, plan.Status.Ramp.Wave)
		p.markReady()
		p.deletePod(0)
		p.step()
	}
	require.Equal(t, []int32{1, 1, 2, 2, 2, 3, 3, 3, 3, 3}, waves)
	p.Updating = false
	require.Nil(t, p.step().Status.Ramp)
}

func TestUpdateThatStopsPodsFirstIsNotPacedAndStatusShowsWhy(t *testing.T) {
	p := newPaceSimulator(12)
	p.Template, p.Updating, p.StopsFirst = "v2", true, true
	p.Pods = p.Pods[6:]
	p.add(6)
	plan := p.step()
	require.Len(t, plan.Replace, 6)
	require.Contains(t, plan.Status.Message, "maxUnavailable is not 0")
}

func TestFixedTemplateIsNotBlockedByPodsOfTheBrokenOne(t *testing.T) {
	p := newPaceSimulator(10)
	p.Template, p.Updating = "broken", true
	p.add(2)
	require.Len(t, p.step().Start, 2)
	p.Template = "fixed"
	p.add(2)
	require.Len(t, p.step().Start, 2)
}

func TestCrashingOldPodDoesNotBlockAScaleUp(t *testing.T) {
	p := newPaceSimulator(3)
	p.policy.Spec = v1alpha1.PacePolicySpec{MaxStarting: new(intstr.FromInt32(1))}
	p.Pods[0].ReadySince = time.Time{}
	p.scale(5)
	require.Len(t, p.step().Start, 1)
}

func TestPodsForOfflineNodesGoLastAndDoNotCountAsStarting(t *testing.T) {
	p := newPaceSimulator(0)
	p.policy.Spec = v1alpha1.PacePolicySpec{MaxStarting: new(intstr.FromInt32(1))}
	p.scale(3)
	p.pod("pod-001").Offline = true
	require.Equal(t, []string{"pod-002"}, p.step().Start)
	p.pod("pod-002").Offline = true
	require.Equal(t, []string{"pod-003"}, p.step().Start)
}

func TestPodCountsAsStartingUntilMinReadySecondsHavePassed(t *testing.T) {
	p := newPaceSimulator(0)
	p.policy.Spec, p.MinReady = v1alpha1.PacePolicySpec{MaxStarting: new(intstr.FromInt32(3))}, 5*time.Second
	p.scale(6)
	require.Equal(t, []int{3, 0, 3, 0}, p.finish(t))
}

func TestPaceRespectsLimitsAndFinishesForAnyWorkloadChanges(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := newPaceSimulator(random.IntN(20))
		for range 150 {
			switch pick := random.IntN(max(len(p.Pods), 1)); random.IntN(8) {
			case 0:
				p.scale(random.IntN(80))
			case 1:
				if len(p.Pods) > 0 {
					p.deletePod(pick)
					p.scale(p.Desired)
				}
			case 2:
				if len(p.Pods) > 0 {
					p.Pods[pick].ReadySince = time.Time{}
				}
			case 3:
				p.now = p.now.Add(40 * time.Second)
			case 4, 5:
				p.markReady()
			}

			baseline := min(int(p.policy.Status.Baseline), p.Desired)
			plan := p.step()
			ungated, started, starting := 0, 0, 0
			for _, pod := range p.Pods {
				if !pod.Gated {
					ungated++
				}
				if plan.Status.Ramp != nil && pod.Ramp == plan.Status.Ramp.ID {
					started++
					if pod.ReadySince.IsZero() {
						starting++
					}
				}
			}
			require.GreaterOrEqual(t, ungated, baseline, "seed %d: a replacement is still gated", seed)
			if len(plan.Replace) > 0 {
				require.Equal(t, baseline, ungated-len(plan.Start), "seed %d: a new pod was ungated as a replacement", seed)
			}
			if len(plan.Start) > 0 {
				require.LessOrEqual(t, starting, []int{2, 5, 20}[plan.Status.Ramp.Wave-1], "seed %d", seed)
				require.True(t, plan.Status.Ramp.Wave > 1 || started <= 2, "seed %d: the first wave has %d pods", seed, started)
			}
			again := rollout.Pace(&p.policy, p.Workload, p.now)
			require.Empty(t, append(again.Start, again.Replace...), "seed %d: a second plan ungates more pods", seed)
			require.Equal(t, plan.Status, again.Status, "seed %d: a second plan changes the status", seed)
		}
		p.finish(t)
		require.EqualValues(t, p.Desired, p.policy.Status.Baseline, "seed %d", seed)
	}
}
