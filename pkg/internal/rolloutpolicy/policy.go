// Package rolloutpolicy has the rollout settings that a Clusterfile and flags give, and turns them into the strategies
// of daemons and applications and into PoolRollouts. It does no I/O.
package rolloutpolicy

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Policy determines how the nodes of a pool are updated. Every field is optional. Its JSON is stored.
type Policy struct {
	Waves          []intstr.IntOrString `json:"waves,omitempty"`
	Soak           *metav1.Duration     `json:"soak,omitempty"`
	MaxUnavailable *intstr.IntOrString  `json:"maxUnavailable,omitempty"`
	Window         *apps.Window         `json:"window,omitempty"`
	OnFailure      apps.FailurePolicy   `json:"onFailure,omitempty"`
}

// WithDefaults returns p, with the fields that it does not set taken from base.
func (p Policy) WithDefaults(base Policy) Policy {
	if p.Waves == nil {
		p.Waves = base.Waves
	}
	return Policy{p.Waves, cmp.Or(p.Soak, base.Soak), cmp.Or(p.MaxUnavailable, base.MaxUnavailable), cmp.Or(p.Window, base.Window), cmp.Or(p.OnFailure, base.OnFailure)}
}

// IsZero reports whether the policy sets nothing.
func (p Policy) IsZero() bool {
	return p.Waves == nil && p.Soak == nil && p.MaxUnavailable == nil && p.Window == nil && p.OnFailure == ""
}

// String is the same for two policies only if they are equal.
func (p Policy) String() string { return fmt.Sprint(p.Fields()) }

// Field is a setting's name in the Clusterfile, and its value as text. The value is empty if it is not set.
type Field struct{ Name, Value string }

// Fields returns every field, always in the same order.
func (p Policy) Fields() []Field {
	return []Field{
		{"waves", formatWaves(p.Waves)}, {"soak", FormatDuration(p.Soak)}, {"maxUnavailable", FormatAmount(p.MaxUnavailable)},
		{"window", formatWindow(p.Window)}, {"onFailure", string(p.OnFailure)},
	}
}

// PoolWaves determines in which waves pools are updated. Every field is optional, and the others have no effect without
// Waves. Its JSON is stored.
type PoolWaves struct {
	Waves     []intstr.IntOrString `json:"waves,omitempty"`
	Soak      *metav1.Duration     `json:"soak,omitempty"`
	MaxFailed *intstr.IntOrString  `json:"maxFailed,omitempty"`
	RollBack  *bool                `json:"rollBack,omitempty"`
}

// WithDefaults returns w, with the fields that it does not set taken from base.
func (w PoolWaves) WithDefaults(base PoolWaves) PoolWaves {
	if w.Waves == nil {
		w.Waves = base.Waves
	}
	return PoolWaves{w.Waves, cmp.Or(w.Soak, base.Soak), cmp.Or(w.MaxFailed, base.MaxFailed), cmp.Or(w.RollBack, base.RollBack)}
}

// IsZero reports whether nothing is set.
func (w PoolWaves) IsZero() bool {
	return w.Waves == nil && w.Soak == nil && w.MaxFailed == nil && w.RollBack == nil
}

// Fields returns every field, always in the same order.
func (w PoolWaves) Fields() []Field {
	var rollBack string
	if w.RollBack != nil {
		rollBack = strconv.FormatBool(*w.RollBack)
	}
	return []Field{{"poolWaves", formatWaves(w.Waves)}, {"poolSoak", FormatDuration(w.Soak)}, {"maxFailedPools", FormatAmount(w.MaxFailed)}, {"rollbackOnFailure", rollBack}}
}

// String lists the fields that are set.
func (w PoolWaves) String() string {
	given := lists.Filter(w.Fields(), func(f Field) bool { return f.Value != "" })
	return strings.Join(lists.Map(given, func(f Field) string { return f.Name + " " + f.Value }), "; ")
}

// Spec returns the settings of a PoolRollout, without its pools and daemons. It returns nil if there are no waves.
func (w PoolWaves) Spec() *apps.PoolRolloutSpec {
	if w.Waves == nil {
		return nil
	}
	spec := &apps.PoolRolloutSpec{
		Waves: lists.Map(w.Waves, func(upTo intstr.IntOrString) apps.PoolWave { return apps.PoolWave{UpTo: upTo} }),
		Soak:  *cmp.Or(w.Soak, &metav1.Duration{}), MaxFailedPools: *cmp.Or(w.MaxFailed, &intstr.IntOrString{}),
	}
	if w.RollBack != nil && *w.RollBack {
		spec.OnFailure = apps.FailureRollback
	}
	return spec
}

func formatWaves(waves []intstr.IntOrString) string {
	return strings.Join(lists.Map(waves, func(upTo intstr.IntOrString) string { return upTo.String() }), ",")
}

// FormatAmount returns "" for nil.
func FormatAmount(amount *intstr.IntOrString) string {
	if amount == nil {
		return ""
	}
	return amount.String()
}

// FormatDuration omits the zeros at the end, as in 1h instead of 1h0m0s. It returns "" for nil.
func FormatDuration(d *metav1.Duration) string {
	if d == nil {
		return ""
	}
	text := d.Duration.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

func formatWindow(w *apps.Window) string {
	if w == nil {
		return ""
	}
	return fmt.Sprintf("%q (%s) for %s", w.Start, cmp.Or(w.TimeZone, "UTC"), FormatDuration(&w.Duration))
}
