package etcd

import (
	"cmp"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// QuotaFlag is etcd's flag for the quota of its database.
const QuotaFlag = "quota-backend-bytes"

// defaultQuota applies to a member that has no QuotaFlag.
const defaultQuota = 2 << 30

// Database holds the sizes of one member's database, in bytes.
type Database struct {
	// Size is the size of the file, which counts towards the quota.
	Size int64
	// InUse is what would be left of Size after defragmentation.
	InUse int64
	// Quota is the Size at which etcd stops accepting writes, or zero if the quota is disabled.
	Quota int64
}

// IsNearQuota reports whether the database has reached 80% of its quota.
func (d Database) IsNearQuota() bool { return d.Quota > 0 && d.Size >= d.Quota-d.Quota/5 }

// IsFragmented reports whether defragmentation would free enough space to justify blocking the member.
func (d Database) IsFragmented() bool {
	free, quota := d.Size-d.InUse, cmp.Or(d.Quota, defaultQuota)
	return free >= quota/20 && free >= d.Size/3 || free >= quota/10 && d.IsNearQuota()
}

// IsNearQuotaFromFragmentation reports whether the database is near its quota, but would be well below it
// after defragmentation.
func (d Database) IsNearQuotaFromFragmentation() bool {
	return d.IsNearQuota() && d.InUse < d.Quota/10*7
}

// EffectiveQuota interprets a value of QuotaFlag: zero means the default, and a negative value disables the quota.
func EffectiveQuota(flag int64) int64 { return max(cmp.Or(flag, defaultQuota), 0) }

func databaseOf(status *clientv3.StatusResponse) Database {
	return Database{Size: status.DbSize, InUse: status.DbSizeInUse, Quota: EffectiveQuota(status.DbSizeQuota)}
}
