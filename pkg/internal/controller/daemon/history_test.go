package daemon

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

func TestHistoryEndsWithTargetAndAlwaysContainsStableRevision(t *testing.T) {
	const historyLimit = 1
	type numbers = map[string]int64 // each revision's number in a subset's history
	for name, c := range map[string]struct {
		before, after  numbers
		stable, target string
	}{
		"first revision":        {nil, numbers{"a": 1}, "a", "a"},
		"new subset":            {nil, numbers{"a": 1, "b": 2}, "a", "b"},
		"partly written":        {numbers{"b": 2}, numbers{"a": 3, "b": 4}, "a", "b"},
		"rollback":              {numbers{"a": 1, "b": 2}, numbers{"b": 2, "a": 3}, "b", "a"},
		"past the limit":        {numbers{"a": 1, "b": 2}, numbers{"b": 2, "c": 3}, "b", "c"},
		"stable past the limit": {numbers{"a": 1, "b": 2}, numbers{"a": 1, "b": 2, "c": 3}, "a", "c"},
		"two histories merged":  {numbers{"a": 2, "b": 2}, numbers{"a": 2, "b": 3}, "b", "b"},
	} {
		h := histories{"s": c.before}
		for range 2 {
			h.record(&v1alpha1.SubsetStatus{Name: "s", StableRevision: c.stable, TargetRevision: c.target}, historyLimit)
			require.Equal(t, c.after, h["s"], name)
		}
	}
}

func TestInterruptedRenameLosesNoEntry(t *testing.T) {
	h := histories{"old": {"a": 1}, "new": {"b": 2}}
	h.rename("old", "new")
	require.Equal(t, histories{"new": {"a": 1, "b": 2}}, h)
}
