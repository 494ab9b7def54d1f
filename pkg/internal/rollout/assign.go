package rollout

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// matcher returns the subset that one entry of spec.subsets gives a node, or nil if the entry does not match it.
type matcher func(*node) *subset

// assignSubsets assigns each node to the first subset that matches it.
func (p *planner) assignSubsets(nodes []node) []*subset {
	spec := &p.Daemon.Spec
	var (
		subsets  []*subset
		matchers []matcher
		listed   = sets.New[string]()
		// After an invalid selector, the nodes of the later subsets are unknown.
		earlierProblem string
	)
	for i := range spec.Subsets {
		entry := &spec.Subsets[i]
		switch matches, err := entry.Matcher(p.Pools); {
		case entry.Name == v1alpha1.DefaultSubset: // It comes last.
		case err != nil:
			subsets = append(subsets, p.newSubset(entry, err.Error()))
			earlierProblem = fmt.Sprintf("its nodes are unknown until the selector of subset %s is fixed", entry.Name)
		case len(entry.Pools) > 0:
			shared, byPool := p.newSubset(entry, earlierProblem), make(map[string]*subset, len(entry.Pools))
			for _, pool := range entry.Pools {
				if !listed.Has(pool) {
					listed.Insert(pool)
					byPool[pool] = shared.forListedPool(pool)
					subsets = append(subsets, byPool[pool])
				}
			}
			matchers = append(matchers, func(n *node) *subset { return byPool[n.Labels[openyurt.NodePoolLabel]] })
		default:
			s := p.newSubset(entry, earlierProblem)
			subsets = append(subsets, s)
			matchers = append(matchers, func(n *node) *subset {
				if matches(n.Name, n.Labels) {
					return s
				}
				return nil
			})
		}
	}
	rest := p.newSubset(cmp.Or(spec.Subset(v1alpha1.DefaultSubset), &v1alpha1.Subset{Name: v1alpha1.DefaultSubset}), earlierProblem)
	matchers = append(matchers, func(*node) *subset { return rest })

	for i := range nodes {
		for _, match := range matchers {
			if s := match(&nodes[i]); s != nil {
				s.nodes = append(s.nodes, &nodes[i])
				break
			}
		}
	}
	return append(subsets, rest)
}

// forListedPool returns a copy of a subset that has no nodes yet, for one of the pools that its entry lists.
func (s *subset) forListedPool(pool string) *subset {
	own := *s
	own.name, own.pool = v1alpha1.ListedPoolSubset(pool), pool
	return &own
}
