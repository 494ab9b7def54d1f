package clusterfile

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // Windows and small CI images have no time zone database.

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

const (
	maxRolloutDuration = 365 * 24 * time.Hour
	// maxWindowStartLength and windowStartPattern are those of the CRDs.
	maxWindowStartLength = 128
)

var windowStartPattern = regexp.MustCompile(`^[-0-9A-Za-z*?,/]+( [-0-9A-Za-z*?,/]+){4}$`)

func (r *reader) readRollout(spec *rolloutSpec) rolloutpolicy.Policy {
	return rolloutpolicy.Policy{
		Waves: r.readWaves("waves", &spec.Waves), Soak: r.readDuration("soak", &spec.Soak, 0),
		MaxUnavailable: r.readAmount("maxUnavailable", &spec.MaxUnavailable, rolloutpolicy.ParseAmount),
		Window:         r.readWindow(&spec.Window), OnFailure: r.readFailurePolicy(&spec.OnFailure),
	}
}

func (r *reader) readPoolWaves(spec *clusterRolloutSpec) rolloutpolicy.PoolWaves {
	return rolloutpolicy.PoolWaves{
		Waves: r.readWaves("poolWaves", &spec.PoolWaves), Soak: r.readDuration("poolSoak", &spec.PoolSoak, 0),
		MaxFailed: r.readAmount("maxFailedPools", &spec.MaxFailedPools, rolloutpolicy.ParseAmountOrZero), RollBack: spec.RollbackOnFailure,
	}
}

// decodeWave decodes a wave in the form that the CRDs have.
func (r *reader) decodeWave(n *yaml.Node, path string) waveSpec {
	var wave struct {
		UpTo string `json:"upTo"`
	}
	r.decodeStruct(n, reflect.ValueOf(&wave).Elem(), path)
	return waveSpec(wave.UpTo)
}

func (r *reader) readWaves(name string, items *[]waveSpec) []intstr.IntOrString {
	if *items == nil {
		return nil
	}
	if len(*items) == 0 {
		r.failf(r.valueLines[items], "rollout.%s is empty: remove it, or write [100%%] for a single wave", name)
	}
	var sizes []string
	for i, item := range *items {
		if _, decoded := r.valueLines[&(*items)[i]]; decoded { // Decoding has reported an empty item.
			sizes = append(sizes, strings.Split(string(item), ",")...)
		}
	}
	waves, err := rolloutpolicy.ParseWaves(sizes)
	if err != nil {
		r.failf(r.valueLines[items], "rollout.%s: %v", name, err)
	}
	return waves
}

func (r *reader) readAmount(name string, text *string, parse func(string) (intstr.IntOrString, error)) *intstr.IntOrString {
	if *text == "" {
		return nil
	}
	amount, err := parse(*text)
	if err != nil {
		r.failf(r.valueLines[text], "rollout.%s: %v", name, err)
	}
	return &amount
}

func (r *reader) readDuration(name string, text *string, shortest time.Duration) *metav1.Duration {
	if *text == "" {
		return nil
	}
	d, err := time.ParseDuration(strings.TrimSpace(*text))
	if err != nil {
		r.failf(r.valueLines[text], "rollout.%s is %q: write a duration with the unit s, m or h, such as 30m or 1h30m", name, *text)
	} else if d < shortest || d > maxRolloutDuration {
		r.failf(r.valueLines[text], "rollout.%s is %s: use a duration from %s to %s", name, *text,
			rolloutpolicy.FormatDuration(&metav1.Duration{Duration: shortest}), rolloutpolicy.FormatDuration(&metav1.Duration{Duration: maxRolloutDuration}))
	}
	return &metav1.Duration{Duration: d.Round(time.Millisecond)}
}

func (r *reader) readWindow(spec *windowSpec) *apps.Window {
	if *spec == (windowSpec{}) {
		return nil
	}
	if spec.Start == "" || spec.Duration == "" {
		r.failf(r.valueLines[spec], `rollout.window needs a start and a duration, as in {start: "0 2 * * *", duration: 3h}`)
		return nil
	}
	window := &apps.Window{
		Start: strings.Join(strings.Fields(spec.Start), " "), TimeZone: strings.TrimSpace(spec.TimeZone),
		Duration: *r.readDuration("window.duration", &spec.Duration, time.Minute),
	}
	if len(window.Start) > maxWindowStartLength || !windowStartPattern.MatchString(window.Start) {
		r.failf(r.valueLines[&spec.Start], `rollout.window.start is %.150q: write the five fields of a cron schedule, such as "0 2 * * *" for 02:00`, spec.Start)
	} else if err := rollout.CheckWindow(window, time.Now()); err != nil {
		r.problems.add(r.location(r.valueLines[spec]), fmt.Errorf("rollout.%w", err))
	}
	return window
}

func (r *reader) readFailurePolicy(text *string) apps.FailurePolicy {
	choices, word := []string{string(apps.FailurePause), string(apps.FailureRollback)}, strings.TrimSpace(*text)
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, word) }); i >= 0 {
		return apps.FailurePolicy(choices[i])
	}
	if word != "" {
		r.failf(r.valueLines[text], "rollout.onFailure %q is unknown: %s", word, suggestChoice(word, choices))
	}
	return ""
}

func toRolloutSpec(p rolloutpolicy.Policy) rolloutSpec {
	spec := rolloutSpec{Waves: toWaveSpecs(p.Waves), Soak: rolloutpolicy.FormatDuration(p.Soak), MaxUnavailable: rolloutpolicy.FormatAmount(p.MaxUnavailable), OnFailure: string(p.OnFailure)}
	if w := p.Window; w != nil {
		spec.Window = windowSpec{w.Start, rolloutpolicy.FormatDuration(&w.Duration), w.TimeZone}
	}
	return spec
}

func toClusterRolloutSpec(p rolloutpolicy.Policy, w rolloutpolicy.PoolWaves) clusterRolloutSpec {
	return clusterRolloutSpec{toRolloutSpec(p), toWaveSpecs(w.Waves), rolloutpolicy.FormatDuration(w.Soak), rolloutpolicy.FormatAmount(w.MaxFailed), w.RollBack}
}

func toWaveSpecs(waves []intstr.IntOrString) []waveSpec {
	if waves == nil {
		return nil
	}
	return lists.Map(waves, func(upTo intstr.IntOrString) waveSpec { return waveSpec(upTo.String()) })
}
