//go:build e2e

package pools

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestEachRevisionShowsTheCommandThatRolledItOut(t *testing.T) {
	s := newShopCluster(t)
	record := func(command string, work func(context.Context) error) {
		require.NoError(t, history.Record(t.Context(), s.session, command, work))
	}
	apply := func(command string, edit func(*state.Desired)) {
		record(command, func(ctx context.Context) error { return s.plan(s.changed(edit)).Run(ctx, s.session.Out) })
	}
	commands := func(pool string) []string {
		rollouts, err := FindRollouts(t.Context(), s.session, Selection{Pools: []string{pool}}, Scope{})
		require.NoError(t, err)
		revisions, err := rollouts.History(t.Context())
		require.NoError(t, err)
		return lists.Map(lists.Filter(revisions, func(r Revision) bool { return r.Change != nil }), func(r Revision) string {
			return r.Daemon + r.Application + " " + r.Version + ": " + r.Change.Command
		})
	}

	apply("no-op", func(*state.Desired) {})
	apply("pin", func(d *state.Desired) {
		const agentTag, tillTag = "2", "2"
		d.PinnedImages = map[string]*source.ClusterImage{"one": tillImage(t, agentTag, tillTag)}
	})
	require.Equal(t, []string{"agent 2: pin", "till 2: pin"}, commands("one"))
	require.Empty(t, commands("two"))

	record("undo", func(ctx context.Context) error {
		rollouts, err := FindRollouts(ctx, s.session, Selection{Pools: []string{"one"}}, Scope{})
		require.NoError(t, err)
		const lastGoodRevision, noWait = 0, false
		return rollouts.Undo(ctx, lastGoodRevision, noWait)
	})
	require.Equal(t, []string{"agent 2: pin", "agent 1: undo", "till 2: pin", "till 1: undo"}, commands("one"))

	apply("all", func(d *state.Desired) {
		img := tillImage(t, "3", "3")
		d.Image, d.Blobs, d.PinnedImages = img.Image, img.Blobs, nil
	})
	require.Equal(t, []string{"agent 3: all", "till 3: all"}, commands("two"))

	entries, err := history.Read(t.Context(), s.session.API)
	require.NoError(t, err)
	require.Equal(t, []string{"pin", "undo", "all"}, lists.Map(entries, func(e history.Entry) string { return e.Command }))
}
