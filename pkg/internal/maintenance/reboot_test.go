package maintenance

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// The locks are the host lock (lockFile) and the maintenance lock in etcd (reserve).
func TestARebootNeedsBothLocksAndKeepsThem(t *testing.T) {
	var reservations, reboots int
	refusal := errors.New("etcd would lose quorum")
	r := rebooter{
		node: "cp1", lockFile: filepath.Join(t.TempDir(), "lock"),
		reserve: func(context.Context) (func(), error) { return nil, refusal },
		reboot:  func(context.Context) error { reboots++; return nil },
	}
	_, err := r.start(t.Context())
	require.ErrorIs(t, err, refusal)
	require.Zero(t, reboots)

	r.reserve = func(context.Context) (func(), error) { reservations++; return func() { reservations-- }, nil }
	unlock, err := r.start(t.Context())
	require.NoError(t, err)
	defer unlock()
	_, err = r.start(t.Context())
	require.ErrorAs(t, err, new(*host.LockedError))
	require.Equal(t, []int{1, 1}, []int{reservations, reboots})
}
