package v1alpha1

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// PoolLabels holds the labels of each NodePool, by the pool's name.
//
// +kubebuilder:object:generate=false
type PoolLabels map[string]labels.Set

// Matcher compiles the subset's selectors into a predicate on a node's name and labels.
func (s *Subset) Matcher(pools PoolLabels) (func(name string, nodeLabels labels.Set) bool, error) {
	byNode, err := selector(s.NodeSelector)
	if err != nil {
		return nil, fmt.Errorf("nodeSelector: %w", err)
	}
	byPool, err := selector(s.PoolSelector)
	if err != nil {
		return nil, fmt.Errorf("poolSelector: %w", err)
	}
	names := sets.New(s.NodeNames...)
	return func(name string, nodeLabels labels.Set) bool {
		pool := nodeLabels[openyurt.NodePoolLabel]
		if (s.Pool != "" && s.Pool != pool) || (len(s.Pools) > 0 && !slices.Contains(s.Pools, pool)) {
			return false
		}
		if s.PoolSelector != nil {
			if poolLabels, exists := pools[pool]; !exists || !byPool.Matches(poolLabels) {
				return false
			}
		}
		return (len(names) == 0 || names.Has(name)) && byNode.Matches(nodeLabels)
	}, nil
}

// NameFor returns the name of the subset that this entry gives a matching node of a pool.
func (s *Subset) NameFor(pool string) string {
	if len(s.Pools) > 0 {
		return ListedPoolSubset(pool)
	}
	return s.Name
}

// NamedPools returns the pools that this entry names in its field pool or pools.
func (s *Subset) NamedPools() []string {
	if s.Pool != "" {
		return []string{s.Pool}
	}
	return s.Pools
}

func selector(s *metav1.LabelSelector) (labels.Selector, error) {
	if s == nil {
		return labels.Everything(), nil
	}
	return metav1.LabelSelectorAsSelector(s)
}

// SubsetOf returns the name of the subset that a node belongs to.
func (s *UnitedDaemonSetSpec) SubsetOf(node metav1.Object, pools PoolLabels) (string, error) {
	for i := range s.Subsets {
		subset := &s.Subsets[i]
		if subset.Name == DefaultSubset {
			continue
		}
		matches, err := subset.Matcher(pools)
		if err != nil {
			return "", fmt.Errorf("subset %s: %w", subset.Name, err)
		}
		if matches(node.GetName(), node.GetLabels()) {
			return subset.NameFor(node.GetLabels()[openyurt.NodePoolLabel]), nil
		}
	}
	return DefaultSubset, nil
}

// Subset returns the entry of Subsets that defines the named subset, or nil. "default" may have no entry.
func (s *UnitedDaemonSetSpec) Subset(name string) *Subset {
	pool, listed := ListedPoolOf(name)
	for i := range s.Subsets {
		if s.Subsets[i].Name == name || (listed && slices.Contains(s.Subsets[i].Pools, pool)) {
			return &s.Subsets[i]
		}
	}
	return nil
}
