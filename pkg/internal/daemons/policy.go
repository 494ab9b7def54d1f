package daemons

import (
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

// policyAnnotation marks a daemon whose strategy follows a Clusterfile, and stores an appliedPolicy. The key ends in
// the format's version.
const policyAnnotation = "apps.yurtadm.io/rollout-policy-v1"

// appliedPolicy is what is needed to take the Clusterfile's spec.rollout out of spec.strategy again.
type appliedPolicy struct {
	Policy   rolloutpolicy.Policy `json:"policy"`
	Original apps.Strategy        `json:"original"`
}

// FollowsRolloutPolicy reports whether SetPolicy has been called, and RemovePolicy has not been since.
func (d Daemon) FollowsRolloutPolicy() bool {
	return metav1.HasAnnotation(d.ObjectMeta, policyAnnotation)
}

func (d Daemon) appliedPolicy() (applied appliedPolicy) {
	if json.Unmarshal([]byte(d.Annotations[policyAnnotation]), &applied) != nil {
		return appliedPolicy{}
	}
	return applied
}

// SetPolicy writes a cluster's policy, the Clusterfile's spec.rollout, to spec.strategy. A field that only an earlier
// policy has set gets back the value that it had before.
func (d Daemon) SetPolicy(policy rolloutpolicy.Policy) {
	previous := d.appliedPolicy()
	original := d.Spec.Strategy.DeepCopy()
	previous.Policy.Revert(original, previous.Original)
	previous.Policy.Without(policy).Revert(&d.Spec.Strategy, previous.Original)
	var nothingInherited apps.Strategy
	policy.ApplyTo(&d.Spec.Strategy, nothingInherited)
	text, _ := json.Marshal(appliedPolicy{policy, *original}) // Every field can be encoded.
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, policyAnnotation, string(text))
}

// RemovePolicy undoes SetPolicy.
func (d Daemon) RemovePolicy() {
	d.SetPolicy(rolloutpolicy.Policy{})
	delete(d.Annotations, policyAnnotation)
}

// SetPoolPolicy writes a policy to the pool's subset. A pool gets a subset only for fields of its own.
func (d Daemon) SetPoolPolicy(pool Pool, policy rolloutpolicy.PoolPolicy) {
	if !d.HasPoolSubset(pool) && policy.Own.IsZero() {
		return
	}
	own := d.subsetEntry(pool).Strategy
	if wanted := policy.SubsetStrategy(own, d.Spec.Strategy); !equality.Semantic.DeepEqual(own, wanted) {
		d.EnsurePoolSubset(pool).Strategy = wanted
	}
}

// SubsetStrategy returns the strategy of the subset that the pool uses, or nil. It must not be modified.
func (d Daemon) SubsetStrategy(pool Pool) *apps.Strategy { return d.subsetEntry(pool).Strategy }

// alwaysOpen is the only way for a subset to have no window while spec.strategy has one.
func alwaysOpen() *apps.Window {
	return &apps.Window{Start: "* * * * *", Duration: metav1.Duration{Duration: 24 * time.Hour}}
}

// OpenDefaultWindow exempts the default subset from the policy's window, unless that has a window of its own.
func (d Daemon) OpenDefaultWindow() {
	if d.appliedPolicy().Policy.Window == nil {
		return
	}
	if d.Spec.Subset(apps.DefaultSubset) == nil {
		d.Spec.Subsets = append(d.Spec.Subsets, apps.Subset{Name: apps.DefaultSubset})
	}
	subset := d.Spec.Subset(apps.DefaultSubset)
	if subset.Strategy == nil {
		subset.Strategy = &apps.Strategy{}
	}
	if subset.Strategy.Window == nil {
		subset.Strategy.Window = alwaysOpen()
	}
}

// CloseDefaultWindow undoes OpenDefaultWindow.
func (d Daemon) CloseDefaultWindow() {
	subset := d.Spec.Subset(apps.DefaultSubset)
	if subset == nil || subset.Strategy == nil || !equality.Semantic.DeepEqual(subset.Strategy.Window, alwaysOpen()) {
		return
	}
	if subset.Strategy.Window = nil; equality.Semantic.DeepEqual(*subset.Strategy, apps.Strategy{}) {
		subset.Strategy = nil
	}
	d.Spec.Subsets = slices.DeleteFunc(d.Spec.Subsets, func(s apps.Subset) bool {
		return equality.Semantic.DeepEqual(s, apps.Subset{Name: apps.DefaultSubset})
	})
}
