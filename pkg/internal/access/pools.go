package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// PoolLimit is the set of pools that a user may release to, which means upgrading them and managing their rollouts. The
// methods of a nil limit allow every pool.
type PoolLimit struct {
	names     []string
	selectors []labels.Selector
	// invalid are the selectors that cannot be parsed. They match no pool.
	invalid []string
	// withControlPlanes are outside the limit, whatever the rules say.
	withControlPlanes sets.Set[string]
}

// ExcludeControlPlanes puts these pools outside the limit. A daemon on a control plane can read the cluster's CA keys,
// and an administrator may move one into a pool long after granting that pool.
func (l *PoolLimit) ExcludeControlPlanes(pools sets.Set[string]) {
	if l != nil {
		l.withControlPlanes = pools
	}
}

// ParsePoolSelector rejects an empty selector, which would match every pool.
func ParsePoolSelector(text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err == nil && selector.Empty() {
		return nil, errors.New("the selector is empty")
	}
	return selector, err
}

func newPoolLimit(rules []authorizationv1.ResourceRule) *PoolLimit {
	limit := &PoolLimit{names: namesIn(rules, ReleasePools)}
	for _, text := range namesIn(rules, ReleaseSelectedPools) {
		if selector, err := ParsePoolSelector(text); err == nil {
			limit.selectors = append(limit.selectors, selector)
		} else {
			limit.invalid = append(limit.invalid, text)
		}
	}
	return limit
}

// namesIn ignores wildcards. A name means a pool or a selector only in a rule that was written for that resource.
func namesIn(rules []authorizationv1.ResourceRule, permission Permission) (names []string) {
	wanted := permission.Rule()
	for _, rule := range rules {
		if slices.Contains(rule.APIGroups, APIGroup) && slices.Contains(rule.Resources, wanted.Resources[0]) && slices.Contains(rule.Verbs, wanted.Verbs[0]) {
			names = append(names, rule.ResourceNames...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// IsEmpty reports whether the user is no releaser at all.
func (l *PoolLimit) IsEmpty() bool {
	return l != nil && len(l.names)+len(l.selectors)+len(l.invalid) == 0
}

// CheckPool returns a DeniedError for a pool outside the limit.
func (l *PoolLimit) CheckPool(name string, poolLabels labels.Set) error {
	if name == "" { // A selector such as !retired matches any pool without labels.
		return l.CheckAllPools("release to a node that is in no pool")
	}
	if l != nil && l.withControlPlanes.Has(name) {
		return l.CheckAllPools("release to pool " + name + ", which has a control plane, unless you may release to all pools")
	}
	if l == nil || slices.Contains(l.names, name) || slices.ContainsFunc(l.selectors, func(s labels.Selector) bool { return s.Matches(poolLabels) }) {
		return nil
	}
	return l.CheckAllPools("release to pool " + name)
}

// CheckAllPools returns a DeniedError unless the user may release to every pool. action continues "you may not".
func (l *PoolLimit) CheckAllPools(action string) error {
	if l == nil {
		return nil
	}
	var parts []string
	if len(l.names) > 0 {
		parts = append(parts, "the pools "+ui.JoinTruncated(l.names))
	}
	for _, selector := range l.selectors {
		parts = append(parts, "the pools that match "+selector.String())
	}
	for _, text := range l.invalid {
		parts = append(parts, fmt.Sprintf("the invalid label selector %q", text))
	}
	denied := &DeniedError{Action: action, Permission: ReleasePools}
	if len(parts) > 0 {
		denied.Detail = "you have it only for " + strings.Join(parts, " and ")
	}
	return denied
}
