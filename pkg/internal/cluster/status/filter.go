package status

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Omitted counts the pools that a filter has removed from a Status, and those of them whose worst state is a problem or
// a warning.
type Omitted struct {
	Pools             int `json:"pools"`
	PoolsWithProblems int `json:"poolsWithProblems"`
	PoolsWithWarnings int `json:"poolsWithWarnings"`
}

// KnownPools returns the pools that a filter can select. A pool that only findings name has no labels. listed is false
// if the pools could not be read, so that any other may exist too.
func (s *Status) KnownPools() (pools []daemons.Pool, listed bool) {
	names := sets.KeySet(s.PoolHealth())
	for _, pool := range s.Pools {
		pools = append(pools, daemons.Pool{Name: pool.Name, Labels: pool.Labels})
		names.Delete(pool.Name)
	}
	for _, name := range sets.List(names) {
		pools = append(pools, daemons.Pool{Name: name})
	}
	// observe does not ask for the pools if the request for the nodes finds the API unreachable.
	return pools, len(s.Pools) > 0 || !slices.ContainsFunc(s.Findings, func(f Finding) bool {
		return f.Code == CheckFailed && (strings.HasPrefix(f.Cause, "cannot check the pools:") || strings.HasPrefix(f.Cause, "cannot check the nodes:"))
	})
}

// OnlyPools returns a copy of s without the other pools, their nodes and their findings. It keeps the control planes,
// etcd and the findings that belong to no pool, because those can affect every pool.
func (s *Status) OnlyPools(names sets.Set[string]) *Status {
	keep := func(findings []Finding) []Finding {
		return lists.Map(lists.Filter(findings, func(f Finding) bool { return f.Pool == "" || names.Has(f.Pool) }), func(f Finding) Finding {
			// A Status from the management API lacks these fields, which combine findings on one printed line.
			// It must print the same lines as a local one.
			f.subjectKind, f.subjectName = f.Subject()
			f.groupKey = ""
			return f
		})
	}
	only := *s
	only.Pools = lists.Filter(s.Pools, func(pool PoolStatus) bool { return names.Has(pool.Name) })
	only.Nodes = lists.Filter(s.Nodes, func(node NodeStatus) bool { return names.Has(node.Pool) })
	only.Findings, only.TransientFindings = keep(s.Findings), keep(s.TransientFindings)
	only.Problems, only.Warnings = describe(only.Findings, Problem), describe(only.Findings, Warning)
	if len(s.TransientFindings) > 0 { // An older control plane sends only the lines, which are then all kept.
		only.Transient = describe(only.TransientFindings, transient)
	}
	only.Omitted = &Omitted{}
	for name, health := range s.PoolHealth() {
		if names.Has(name) {
			continue
		}
		only.Omitted.Pools++
		switch health {
		case HealthProblem:
			only.Omitted.PoolsWithProblems++
		case HealthWarning:
			only.Omitted.PoolsWithWarnings++
		}
	}
	return &only
}
