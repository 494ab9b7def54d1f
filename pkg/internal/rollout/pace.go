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

// Workload is the observed state of a Deployment or DaemonSet, as input to [Pace].
type Workload struct {
	// Desired is the desired number of pods.
	Desired int
	// Template is a digest of its pod template.
	Template string
	// Updating is whether its controller still has to replace pods of an older template, or has not
	// observed the latest spec.
	Updating bool
	// StopsFirst is whether an update stops old pods before their replacements are available.
	StopsFirst bool
	MinReady   time.Duration
	// Pods excludes those that have terminated or are terminating.
	Pods []PacedPod
}

// PacedPod is one pod of a [Workload].
type PacedPod struct {
	Name    string
	Created time.Time
	// Gated is whether the pod still has the scheduling gate. To ungate a pod is to remove that gate, so that the pod
	// can start.
	Gated bool
	// Ramp is the ID of the ramp (one pass through the waves) that ungated the pod, if any.
	Ramp string
	// ReadySince is zero unless the pod is ready.
	ReadySince time.Time
	// Offline is whether the node that the pod is on, or is meant for, is offline.
	Offline bool
}

// PacePlan is what to do next. Store Status before removing any scheduling gate.
type PacePlan struct {
	// Status has no generation and no conditions. Its counts assume that the gates have been removed.
	Status v1alpha1.PacePolicyStatus
	// Replace lists the pods to ungate because they replace a pod that is gone.
	Replace []string
	// Start lists the pods to ungate as part of Status.Ramp. They must be annotated with its ID.
	Start []string
	// Requeue is when to plan again even if nothing changes. Zero means never.
	Requeue time.Duration
}

// Pace decides which gated pods of a workload may start.
func Pace(policy *v1alpha1.PacePolicy, workload Workload, now time.Time) PacePlan {
	p := &pacer{spec: policy.Spec, workload: workload, now: now}
	// The baseline is how many pods the workload had before the ramp. Pods up to that number are replacements.
	p.Status.Baseline = min(policy.Status.Baseline, int32(workload.Desired))
	if ramp := policy.Status.Ramp; ramp != nil && ramp.Template == workload.Template {
		p.Status.Ramp = ramp.DeepCopy()
	}
	p.count()

	p.Replace = p.ungate(int(p.Status.Baseline) - p.ungated)
	if p.Status.Ramp == nil {
		p.raiseBaseline()
	}
	switch {
	case len(p.gated) > 0 && p.Status.Ramp == nil:
		p.Status.Ramp = &v1alpha1.PaceRamp{ID: strconv.FormatInt(now.UnixMicro(), 36), Template: workload.Template, Wave: 1}
	case len(p.gated) == 0 && len(p.starting) == 0 && p.ungated >= workload.Desired && !workload.Updating:
		// Controllers create pods in batches, so a ramp does not end just because no pod is gated.
		p.Status.Ramp = nil
		p.raiseBaseline()
	}

	p.Status.Message = "No pods are waiting."
	if p.Status.Ramp != nil {
		p.Status.Message = p.advanceRamp()
	}
	if workload.StopsFirst && (p.Status.Ramp == nil || workload.Updating) {
		p.Status.Message += " Updates are not paced: maxUnavailable is not 0, so delaying a replacement pod would extend an outage."
	}
	p.Status.Gated, p.Status.Starting = int32(len(p.gated)), int32(len(p.starting))
	return p.PacePlan
}

type pacer struct {
	PacePlan
	spec     v1alpha1.PacePolicySpec
	workload Workload
	now      time.Time

	// gated is in the order in which pods are ungated.
	gated []PacedPod
	// ungated counts all pods without the gate, and started those that the current ramp has ungated.
	ungated, started int
	// starting lists the started pods that are online and not available.
	starting []string
}

func (p *pacer) count() {
	for _, pod := range p.workload.Pods {
		if pod.Gated {
			p.gated = append(p.gated, pod)
			continue
		}
		p.ungated++
		available := !pod.ReadySince.IsZero() && (p.workload.MinReady == 0 || p.hasPassed(pod.ReadySince.Add(p.workload.MinReady)))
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
	// Newest first, so that a node whose pod dies during the ramp is next. Pods for offline nodes come
	// last, because they would test nothing in an early wave.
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

// advanceRamp skips the finished waves, fills the current one, and returns what it is waiting for.
func (p *pacer) advanceRamp() string {
	size := p.workload.Desired
	if !p.workload.Updating {
		size -= p.ungated - p.started
	}
	size = max(size, p.started+len(p.gated))

	ramp := p.Status.Ramp
	for ; ; ramp.Wave, ramp.SoakingSince = ramp.Wave+1, nil {
		wave, listed := p.wave(int(ramp.Wave))
		upTo := int(resolveIntOrPercent(&wave.UpTo, int32(size)))
		if listed && upTo < size && p.started >= upTo && len(p.starting) == 0 {
			if wave.Soak == nil {
				continue
			}
			if ramp.SoakingSince == nil {
				ramp.SoakingSince = &metav1.MicroTime{Time: p.now}
			}
			end := ramp.SoakingSince.Add(wave.Soak.Duration)
			if p.hasPassed(end) {
				continue
			}
			return fmt.Sprintf("Wave %d is soaking until %s.", ramp.Wave, end.UTC().Format(time.RFC3339))
		}

		ramp.SoakingSince = nil
		remaining := upTo - p.started
		if limit := cmp.Or(wave.MaxStarting, p.spec.MaxStarting); limit != nil {
			remaining = min(remaining, int(resolveIntOrPercent(limit, int32(size)))-len(p.starting))
		}
		p.Start = p.ungate(remaining)
		p.starting = append(p.starting, p.Start...)
		if len(p.starting) == 0 {
			return fmt.Sprintf("Wave %d is waiting for the workload to create more pods.", ramp.Wave)
		}
		return fmt.Sprintf("Wave %d is waiting for pod %s to be available; the scheduling gate was removed from %d of %d pods.",
			ramp.Wave, slices.Min(p.starting), p.started+len(p.Start), size)
	}
}

// wave returns a wave of the spec, or the implicit last wave for all remaining pods.
func (p *pacer) wave(number int) (wave v1alpha1.PaceWave, listed bool) {
	if number < 1 || number > len(p.spec.Waves) {
		return v1alpha1.PaceWave{UpTo: intstr.FromString("100%")}, false
	}
	return p.spec.Waves[number-1], true
}

// ungate removes up to n pods from the gated list, and returns their names.
func (p *pacer) ungate(n int) []string {
	var names []string
	for ; n > 0 && len(p.gated) > 0; n-- {
		names, p.gated = append(names, p.gated[0].Name), p.gated[1:]
		p.ungated++
	}
	return names
}

// raiseBaseline updates the number of pods that the workload had before a ramp. Up to that number,
// a new pod is a replacement and is ungated at once.
func (p *pacer) raiseBaseline() {
	p.Status.Baseline = max(p.Status.Baseline, int32(min(p.ungated, p.workload.Desired)))
}

// hasPassed reports whether a time has been reached. If not, it requeues for that time.
func (p *pacer) hasPassed(when time.Time) bool {
	left := when.Sub(p.now)
	if left > 0 && (p.Requeue == 0 || left < p.Requeue) {
		p.Requeue = left
	}
	return left <= 0
}
