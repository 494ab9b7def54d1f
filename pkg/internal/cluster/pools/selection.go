package pools

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Selection selects pools by name or, if Pools is empty, by label.
type Selection struct {
	Pools        []string
	PoolSelector string
}

// IsEmpty reports whether neither names nor labels are given.
func (sel Selection) IsEmpty() bool { return len(sel.Pools) == 0 && sel.PoolSelector == "" }

// Scope limits a command to one daemon, or to one per-pool application.
type Scope struct{ Daemon, Application string }

// IsEmpty reports whether the command covers all daemons and applications.
func (s Scope) IsEmpty() bool { return s == Scope{} }

func (s Scope) hasDaemon(d daemons.Daemon) bool {
	return s.IsEmpty() || s.Daemon == d.Name || s.Daemon == d.Key()
}

// Find returns the selected pools.
func (sel Selection) Find(ctx context.Context, s *session.Session) ([]daemons.Pool, error) {
	all, err := s.ListPools(ctx)
	if err != nil {
		return nil, err
	}
	return sel.FindIn(all)
}

// FindIn returns the selected pools. It fails if none matches, and an empty selector does not select all.
func (sel Selection) FindIn(all []daemons.Pool) (_ []daemons.Pool, err error) {
	if len(sel.Pools) == 0 {
		return matchPools(all, sel.PoolSelector)
	}
	named := make([]daemons.Pool, len(sel.Pools))
	for i, name := range sel.Pools {
		if named[i], err = session.FindPoolIn(all, name); err != nil {
			return nil, err
		}
	}
	return named, nil
}

func matchPools(all []daemons.Pool, selector string) ([]daemons.Pool, error) {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return nil, fmt.Errorf("--pool-selector: %w", err)
	}
	if parsed.Empty() {
		return nil, errors.New("select a pool with --pool or --pool-selector; an empty value does not select all pools")
	}
	matching := lists.Filter(all, func(pool daemons.Pool) bool { return parsed.Matches(pool.Labels) })
	if len(matching) == 0 {
		return nil, fmt.Errorf("no pool matches the selector %s\nrun yurtadm pool list to see the pools' labels", selector)
	}
	return matching, nil
}

// findPool returns the pool with that name, or nil.
func findPool(pools []daemons.Pool, name string) *daemons.Pool {
	return lists.Find(pools, func(pool *daemons.Pool) bool { return pool.Name == name })
}

func poolNames(pools []daemons.Pool) []string {
	return lists.Map(pools, func(pool daemons.Pool) string { return pool.Name })
}

// describePools returns "pool a" or "2 pools (a, b)".
func describePools(pools []daemons.Pool) string {
	if len(pools) == 1 {
		return "pool " + pools[0].Name
	}
	return fmt.Sprintf("%s (%s)", ui.Count(len(pools), "pool"), ui.JoinTruncated(poolNames(pools)))
}

// describePoolsAsSubject is describePools for the start of a sentence.
func describePoolsAsSubject(pools []daemons.Pool) string {
	if len(pools) == 1 {
		return "Pool " + pools[0].Name
	}
	return describePools(pools)
}
