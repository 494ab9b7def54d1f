package etcd

import (
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func TestDatabaseIsNearQuotaFrom80Percent(t *testing.T) {
	for _, c := range []struct {
		size, reported, quota int64
		near                  bool
	}{
		{799, 1000, 1000, false},
		{800, 1000, 1000, true},
		{1200, 1000, 1000, true},
		{1 << 30, 0, 2 << 30, false}, // 0 means the default quota.
		{2 << 30, 0, 2 << 30, true},
		{9 << 30, -1, 0, false}, // A negative value disables the quota.
	} {
		got := databaseOf(&clientv3.StatusResponse{DbSize: c.size, DbSizeInUse: 7, DbSizeQuota: c.reported})
		require.Equal(t, Database{Size: c.size, InUse: 7, Quota: c.quota}, got)
		require.Equal(t, c.near, got.IsNearQuota(), "%+v", c)
	}
}

func TestDatabaseIsFragmentedIfEnoughSpaceCanBeFreed(t *testing.T) {
	for db, want := range map[Database]bool{
		{Size: 40, InUse: 10, Quota: 1000}:   false,
		{Size: 300, InUse: 200, Quota: 1000}: true,
		{Size: 700, InUse: 550, Quota: 1000}: false,
		{Size: 900, InUse: 800, Quota: 1000}: true,
		{Size: 900, InUse: 850, Quota: 1000}: false,
	} {
		require.Equal(t, want, db.IsFragmented(), "%+v", db)
	}
}
