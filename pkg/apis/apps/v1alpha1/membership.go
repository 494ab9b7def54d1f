package v1alpha1

import (
	"fmt"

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
		if s.Pool != "" && s.Pool != pool {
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
			return subset.Name, nil
		}
	}
	return DefaultSubset, nil
}

// Subset returns the named entry of Subsets, or nil. "default" has an entry only if it is listed.
func (s *UnitedDaemonSetSpec) Subset(name string) *Subset {
	for i := range s.Subsets {
		if s.Subsets[i].Name == name {
			return &s.Subsets[i]
		}
	}
	return nil
}
