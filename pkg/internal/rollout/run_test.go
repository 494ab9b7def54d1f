package rollout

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
)

const runTick = 10 * time.Second

// runHost is what a simulated node does, beyond what the planner sees.
type runHost struct {
	exitStatus int32
	// scripts and reboots count what it has done. results are by run.
	scripts, reboots int
	results          map[string]*ScriptResult
	bootsAt          time.Time
}

type runSimulator struct {
	t        *testing.T
	now      time.Time
	in       RunsInput
	hosts    map[string]*runHost
	settings RunPool
	// losesStart reports whether the controller fails to store a start.
	losesStart func() bool
}

// newRunSimulator has one site for each size, which is also a pool.
func newRunSimulator(t *testing.T, sizes ...int) *runSimulator {
	s := &runSimulator{t: t, now: time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC), hosts: map[string]*runHost{}, losesStart: func() bool { return false }}
	s.settings = RunPool{AllowsRemoteShell: true, Strategy: &v1alpha1.Strategy{MaxUnavailable: new(intstr.FromString("100%"))}}
	s.in.Pool = func(string) RunPool { return s.settings }
	for i, size := range sizes {
		for j := range size {
			pool := fmt.Sprint("p", i)
			name := fmt.Sprintf("%s-%d", pool, j)
			s.in.Nodes = append(s.in.Nodes, RunNode{Name: name, Pool: pool, Site: pool, BootID: "0", Ready: true, EtcdReady: true})
			s.hosts[name] = &runHost{results: map[string]*ScriptResult{}}
		}
	}
	return s
}

const withReboot, withoutReboot = true, false

func (s *runSimulator) addRun(reboot bool) Run {
	run := Run{Started: map[string]v1alpha1.NodeRunStatus{}, PoolRun: &v1alpha1.PoolRun{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("run", len(s.in.Runs)), CreationTimestamp: metav1.NewTime(s.now)},
		Spec:       v1alpha1.PoolRunSpec{Script: v1alpha1.RunScript{Reboot: reboot, TimeoutSeconds: 60}, Waves: []v1alpha1.PoolWave{{UpTo: intstr.FromInt32(1)}}},
	}}
	for _, n := range s.in.Nodes {
		run.Spec.Pools = append(run.Spec.Pools, n.Pool)
	}
	s.in.Runs = append(s.in.Runs, run)
	return run
}

func (s *runSimulator) node(name string) *RunNode {
	return &s.in.Nodes[slices.IndexFunc(s.in.Nodes, func(n RunNode) bool { return n.Name == name })]
}

func (s *runSimulator) setReady(n *RunNode, ready bool) { n.Ready, n.ReadyChangedAt = ready, s.now }

func (s *runSimulator) runFor(d time.Duration) {
	for range d / runTick {
		s.step()
	}
}

func (s *runSimulator) step() {
	s.now = s.now.Add(runTick)
	for i := range s.in.Nodes {
		s.stepHost(&s.in.Nodes[i])
	}
	for i, plan := range PlanRuns(s.in, s.now) {
		run := s.in.Runs[i]
		run.Status = plan.Status
		for _, status := range plan.Changed {
			if status.Phase == v1alpha1.NodeRunRebooting && run.Started[status.Node].Phase != status.Phase {
				s.requireMayReboot(s.node(status.Node))
			}
			run.Started[status.Node] = status
		}
		for _, status := range plan.Starts {
			n := s.node(status.Node)
			require.True(s.t, n.Ready && !n.Moving && !s.isActive(n.Name) && !run.Spec.Stopped && plan.Status.Failed == 0, n.Name)
			if !s.losesStart() {
				run.Started[status.Node] = status
			}
		}
	}
}

func (s *runSimulator) isActive(name string) bool {
	return slices.ContainsFunc(s.in.Runs, func(run Run) bool { return run.Started[name].Phase.IsActive() })
}

func (s *runSimulator) requireMayReboot(n *RunNode) {
	var site, siteUp, members, membersUp int
	for _, other := range s.in.Nodes {
		up := int(countIf(other.Name != n.Name && other.Ready && !s.isActive(other.Name)))
		if other.Site == n.Site {
			site, siteUp = site+1, siteUp+up
		}
		if other.ControlPlane {
			members, membersUp = members+1, membersUp+up
		}
	}
	require.True(s.t, site == 1 || siteUp > 0, "%s is the last node of its site", n.Name)
	require.True(s.t, !n.ControlPlane || membersUp > members/2, "%s is needed for the quorum", n.Name)
}

func (s *runSimulator) stepHost(n *RunNode) {
	h := s.hosts[n.Name]
	if !h.bootsAt.IsZero() && !s.now.Before(h.bootsAt) {
		h.bootsAt, n.BootID = time.Time{}, fmt.Sprint(h.reboots)
		s.setReady(n, true)
	}
	if n.Pod = (RunPod{}); !n.Ready {
		return
	}
	n.LeaseFreshUntil = s.now.Add(runTick)
	for _, run := range s.in.Runs {
		switch status := run.Started[n.Name]; {
		case status.Phase == v1alpha1.NodeRunRunning:
			if last := h.results[run.Name]; last == nil || *last.ExitStatus != 0 {
				h.scripts, h.results[run.Name] = h.scripts+1, &ScriptResult{ExitStatus: new(h.exitStatus), BootID: n.BootID}
			}
			n.Pod.Result = h.results[run.Name]
		case status.Phase == v1alpha1.NodeRunRebooting && status.BootID == n.BootID:
			h.reboots, h.bootsAt = h.reboots+1, s.now.Add(time.Minute)
			s.setReady(n, false)
		}
	}
}

// requirePhase lets 30 minutes pass first. scripts is how often a script has run so far, on all nodes together.
func (s *runSimulator) requirePhase(run Run, phase v1alpha1.Phase, message string, scripts int) {
	s.t.Helper()
	s.runFor(30 * time.Minute)
	require.Equal(s.t, phase, run.Status.Phase, run.Status.Message)
	require.Contains(s.t, run.Status.Message, message)
	for _, h := range s.hosts {
		scripts -= h.scripts
	}
	require.Zero(s.t, scripts, "missing scripts")
}

func TestRunsKeepSitesEtcdAndBudgetsUnderRandomFaults(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := newRunSimulator(t, 2, 1, 2, 1+random.IntN(6), 3)
			for _, name := range []string{"p1-0", "p4-0", "p4-1"} {
				s.node(name).ControlPlane = true
			}
			budget := 1 + random.Int32N(3)
			s.settings.Strategy.MaxUnavailable = new(intstr.FromInt32(budget))
			s.losesStart = func() bool { return random.IntN(5) == 0 }
			runs := []Run{s.addRun(withReboot), s.addRun(seed%2 == 0)}
			for step := 0; runs[0].Status.Phase != v1alpha1.PhaseDone || runs[1].Status.Phase != v1alpha1.PhaseDone; step++ {
				require.Less(t, step, 1500, "%s; %s", runs[0].Status.Message, runs[1].Status.Message)
				n, run := &s.in.Nodes[random.IntN(len(s.in.Nodes))], runs[random.IntN(2)]
				switch fault := random.IntN(40); {
				case !s.hosts[n.Name].bootsAt.IsZero():
				case step > 300 || fault > 20:
					if n.Moving, run.Spec.Stopped = false, false; !n.Ready {
						s.setReady(n, true)
					}
					run.Spec.Retries += run.Status.Failed
				case fault < 3:
					s.setReady(n, false)
				case fault < 5:
					n.Moving = !s.isActive(n.Name)
				case fault == 5:
					run.Spec.Stopped = true
				case fault == 6:
					s.in.LeaderSince = s.now // The controller restarts.
				}
				s.step()
				active := map[string]int32{}
				for _, n := range s.in.Nodes {
					if active[n.Pool] += countIf(s.isActive(n.Name)); active[n.Pool] > budget {
						t.Fatalf("pool %s exceeds its budget", n.Pool)
					}
				}
			}
			for name, h := range s.hosts {
				require.Equal(t, []int{2, 2 - int(seed%2)}, []int{h.scripts, h.reboots}, name)
			}
		})
	}
}

func TestAFailedScriptStopsAtOneNodeUntilItIsRetried(t *testing.T) {
	s := newRunSimulator(t, 2, 2, 2)
	run := s.addRun(withReboot)
	s.hosts["p0-0"].exitStatus = 3
	s.requirePhase(run, v1alpha1.PhaseFailed, "p0-0 (the script exited with status 3)", 1)
	require.Zero(t, s.hosts["p0-0"].reboots)
	s.hosts["p0-0"].exitStatus, run.Spec.Retries = 0, 1
	s.requirePhase(run, v1alpha1.PhaseDone, "succeeded on 6 nodes", 7)
}

func TestARunWaitsOnlyForPodsThatWereReadyBefore(t *testing.T) {
	s := newRunSimulator(t, 2)
	run := s.addRun(withoutReboot)
	s.node("p0-0").UnreadyWorkloads = []string{"shop/broken", "shop/till"}
	s.step()
	status := run.Started["p0-0"]
	status.UnreadyBefore = []string{"shop/broken"}
	run.Started["p0-0"] = status
	s.requirePhase(run, v1alpha1.PhaseFailed, "a pod of shop/till is not ready", 1)
	s.node("p0-0").UnreadyWorkloads, run.Spec.Retries = nil, 1
	s.requirePhase(run, v1alpha1.PhaseDone, "2 nodes", 2)
}

func TestOfflineNodesCatchUpAndLaterNodesAreLeftOut(t *testing.T) {
	s := newRunSimulator(t, 1, 2, 3)
	run := s.addRun(withReboot)
	s.node("p2-2").Created = s.now.Add(time.Second)
	s.setReady(s.node("p0-0"), false)
	s.setReady(s.node("p1-1"), false)
	s.requirePhase(run, v1alpha1.PhaseBlocked, "node p1-0 cannot start: no other node of its site is Ready", 2)
	s.setReady(s.node("p1-1"), true)
	s.requirePhase(run, v1alpha1.PhaseOnlyOfflineLeft, "1 node", 4)
	s.setReady(s.node("p0-0"), true)
	s.requirePhase(run, v1alpha1.PhaseDone, "5 nodes", 5)
}

func TestANodeDoesNotRebootAfterItsPeerFailedDuringTheScript(t *testing.T) {
	s := newRunSimulator(t, 2)
	run := s.addRun(withReboot)
	s.step()
	s.setReady(s.node("p0-1"), false)
	s.requirePhase(run, v1alpha1.PhaseFailed, "cannot reboot: no other node of its site is Ready", 1)
	require.Zero(t, s.hosts["p0-0"].reboots)
}

func TestASingleControlPlaneRunsAScriptButNeverReboots(t *testing.T) {
	s := newRunSimulator(t, 1)
	s.node("p0-0").ControlPlane = true
	s.requirePhase(s.addRun(withReboot), v1alpha1.PhaseBlocked, "quorum", 0)
	s.requirePhase(s.addRun(withoutReboot), v1alpha1.PhaseDone, "1 node", 1)
}

func TestARunHonoursRemoteShellTheWindowAndThePoolSoak(t *testing.T) {
	s := newRunSimulator(t, 1, 1)
	run := s.addRun(withoutReboot)
	run.Spec.Soak.Duration, s.settings.AllowsRemoteShell = 45*time.Minute, false
	s.requirePhase(run, v1alpha1.PhaseBlocked, "remoteShell is off in pool p0", 0)
	s.settings.AllowsRemoteShell = true
	s.settings.SubsetStrategy = &v1alpha1.Strategy{Window: &v1alpha1.Window{Start: "5 13 * * *", Duration: metav1.Duration{Duration: 2 * time.Hour}}}
	s.requirePhase(run, v1alpha1.PhaseWaitingForWindow, "opens at 2027-01-01T13:05:00Z", 0)
	s.requirePhase(run, v1alpha1.PhaseSoaking, "soaking", 1)
	s.requirePhase(run, v1alpha1.PhaseDone, "2 nodes", 2)
}

func TestANodeWhoseLatestRunFailedGoesFirst(t *testing.T) {
	s := newRunSimulator(t, 2)
	broken := s.addRun(withoutReboot)
	broken.Spec.Stopped = true
	broken.Started["p0-1"] = v1alpha1.NodeRunStatus{Node: "p0-1", Phase: v1alpha1.NodeRunFailed, Since: metav1.NewTime(s.now)}
	s.setReady(s.node("p0-0"), true) // The failed node must wait until this one has settled.
	corrected := s.addRun(withReboot)
	s.runFor(minNodeHealthyTime)
	require.Contains(t, corrected.Started, "p0-1")
	require.NotContains(t, corrected.Started, "p0-0")
	s.requirePhase(corrected, v1alpha1.PhaseDone, "2 nodes", 2)

	later := s.addRun(withReboot)
	s.step()
	require.Contains(t, later.Started, "p0-0", "the failure is no longer the latest result")
}

func TestAControlPlaneNeitherStartsNorRebootsWhileTheClusterIsLocked(t *testing.T) {
	s := newRunSimulator(t, 3)
	for i := range s.in.Nodes {
		s.in.Nodes[i].ControlPlane = true
	}
	run := s.addRun(withReboot)
	s.in.ClusterLocked = true
	s.requirePhase(run, v1alpha1.PhaseProgressing, "cluster lock", 0)
	s.in.ClusterLocked = false
	s.step()
	s.in.ClusterLocked = true
	s.runFor(5 * time.Minute)
	require.Equal(t, v1alpha1.NodeRunWaitingToReboot, run.Started["p0-0"].Phase)
	s.in.ClusterLocked = false
	s.requirePhase(run, v1alpha1.PhaseDone, "3 nodes", 3)
}
