package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Workload is what [Pace] knows of a Deployment or DaemonSet.
type Workload struct {
	// Desired is how many pods it wants.
	Desired int
	// Template is a digest of its pod template.
	Template string
	// Updating says that its controller has pods of an older template left to replace, or has yet
	// to look at the latest spec.
	Updating bool
	// StopsFirst says that an update stops old pods before their replacements are available.
	StopsFirst bool
	MinReady   time.Duration
	// Pods leaves out those that have ended or been told to stop.
	Pods []PacedPod
}

// PacedPod is one pod of a [Workload].
type PacedPod struct {
	Name    string
	Created time.Time
	Gated   bool
	// Ramp is the ID of the ramp that let it through, if one did.
	Ramp string
	// ReadySince is zero unless the pod is ready.
	ReadySince time.Time
	// Offline says that the node it is on, or is meant for, is offline.
	Offline bool
}

// PacePlan is what to do next. Store Status before lifting any gate.
type PacePlan struct {
	// Status lacks the generation and the conditions. Its counts take the gates as lifted.
	Status v1alpha1.PacePolicyStatus
	// Replace names the pods that pass because they take the place of one that is gone.
	Replace []string
	// Start names the pods that pass as part of Status.Ramp, and must be marked with its ID.
	Start []string
	// Requeue is when the plan changes by time alone. Zero means never.
	Requeue time.Duration
}

// Pace decides which gated pods of a workload may start.
func Pace(policy *v1alpha1.PacePolicy, workload Workload, now time.Time) PacePlan {
	p := &pacer{spec: policy.Spec, workload: workload, now: now}
	p.Status.Baseline = min(policy.Status.Baseline, int32(workload.Desired))
	if ramp := policy.Status.Ramp; ramp != nil && ramp.Template == workload.Template {
		p.Status.Ramp = ramp.DeepCopy()
	}
	p.count()

	p.Replace = p.lift(int(p.Status.Baseline) - p.passed)
	if p.Status.Ramp == nil {
		p.raiseBaseline()
	}
	switch {
	case len(p.gated) > 0 && p.Status.Ramp == nil:
		p.Status.Ramp = &v1alpha1.PaceRamp{ID: strconv.FormatInt(now.UnixMicro(), 36), Template: workload.Template, Wave: 1}
	case len(p.gated) == 0 && len(p.starting) == 0 && p.passed >= workload.Desired && !workload.Updating:
		// Controllers make pods in batches, so an empty gate alone does not end a ramp.
		p.Status.Ramp = nil
		p.raiseBaseline()
	}

	p.Status.Message = "No pod waits."
	if p.Status.Ramp != nil {
		p.Status.Message = p.ramp()
	}
	if workload.StopsFirst && (p.Status.Ramp == nil || workload.Updating) {
		p.Status.Message += " Updates are not paced: maxUnavailable is not 0, so holding a replacement would lengthen an outage."
	}
	p.Status.Gated, p.Status.Starting = int32(len(p.gated)), int32(len(p.starting))
	return p.PacePlan
}

type pacer struct {
	PacePlan
	spec     v1alpha1.PacePolicySpec
	workload Workload
	now      time.Time

	// gated is in the order in which pods pass.
	gated []PacedPod
	// passed counts all pods past the gate, and started those that the current ramp let through.
	passed, started int
	// starting names the started pods that are online and not available.
	starting []string
}

func (p *pacer) count() {
	for _, pod := range p.workload.Pods {
		if pod.Gated {
			p.gated = append(p.gated, pod)
			continue
		}
		p.passed++
		available := !pod.ReadySince.IsZero() && (p.workload.MinReady == 0 || p.reached(pod.ReadySince.Add(p.workload.MinReady)))
		if available {
			p.Status.Available++
		}
		if p.Status.Ramp != nil && pod.Ramp == p.Status.Ramp.ID {
			p.started++
			if !available && !pod.Offline {
				p.starting = append(p.starting, pod.Name)
			}
		}
	}
	// Newest first, so that a node whose pod dies in mid-ramp gets the next place. Pods for offline
	// nodes go last: they would prove nothing in an early wave.
	slices.SortFunc(p.gated, func(a, b PacedPod) int {
		switch {
		case a.Offline == b.Offline:
			return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.Name, b.Name))
		case a.Offline:
			return 1
		}
		return -1
	})
}

// ramp goes past the waves that are done, fills the current one, and says what it waits for.
func (p *pacer) ramp() string {
	size := p.workload.Desired
	if !p.workload.Updating {
		size -= p.passed - p.started
	}
	size = max(size, p.started+len(p.gated))

	ramp := p.Status.Ramp
	for ; ; ramp.Wave, ramp.SoakingSince = ramp.Wave+1, nil {
		wave, listed := p.wave(int(ramp.Wave))
		upTo := int(scale(&wave.UpTo, int32(size)))
		if listed && upTo < size && p.started >= upTo && len(p.starting) == 0 {
			if wave.Soak == nil {
				continue
			}
			if ramp.SoakingSince == nil {
				ramp.SoakingSince = &metav1.MicroTime{Time: p.now}
			}
			end := ramp.SoakingSince.Add(wave.Soak.Duration)
			if p.reached(end) {
				continue
			}
			return fmt.Sprintf("Wave %d soaks until %s.", ramp.Wave, end.UTC().Format(time.RFC3339))
		}

		ramp.SoakingSince = nil
		room := upTo - p.started
		if limit := cmp.Or(wave.MaxStarting, p.spec.MaxStarting); limit != nil {
			room = min(room, int(scale(limit, int32(size)))-len(p.starting))
		}
		p.Start = p.lift(room)
		p.starting = append(p.starting, p.Start...)
		if len(p.starting) == 0 {
			return fmt.Sprintf("Wave %d waits for the workload to make more pods.", ramp.Wave)
		}
		return fmt.Sprintf("Wave %d waits for pod %s to be available; %d of %d pods have passed the gate.",
			ramp.Wave, slices.Min(p.starting), p.started+len(p.Start), size)
	}
}

// wave returns a wave of the spec, or the one that takes all pods beyond them.
func (p *pacer) wave(number int) (wave v1alpha1.PaceWave, listed bool) {
	if number < 1 || number > len(p.spec.Waves) {
		return v1alpha1.PaceWave{UpTo: intstr.FromString("100%")}, false
	}
	return p.spec.Waves[number-1], true
}

// lift takes up to n pods from the gate.
func (p *pacer) lift(n int) []string {
	var names []string
	for ; n > 0 && len(p.gated) > 0; n-- {
		names, p.gated = append(names, p.gated[0].Name), p.gated[1:]
		p.passed++
	}
	return names
}

func (p *pacer) raiseBaseline() {
	p.Status.Baseline = max(p.Status.Baseline, int32(min(p.passed, p.workload.Desired)))
}

// reached says whether a moment has come, and otherwise asks to be called again then.
func (p *pacer) reached(moment time.Time) bool {
	left := moment.Sub(p.now)
	if left > 0 && (p.Requeue == 0 || left < p.Requeue) {
		p.Requeue = left
	}
	return left <= 0
}
