package etcd

import (
	"cmp"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// defaultQuota applies to a member that has no --quota-backend-bytes.
const defaultQuota = 2 << 30

// Database holds the sizes of one member's database, in bytes.
type Database struct {
	// Size is that of the file, and is what counts towards the quota.
	Size int64
	// InUse is what would be left of Size after defragmentation.
	InUse int64
	// Quota is the Size at which etcd stops taking writes, or zero if the quota is disabled.
	Quota int64
}

// NearQuota reports whether the database has reached 80% of its quota.
func (d Database) NearQuota() bool { return d.Quota > 0 && d.Size >= d.Quota-d.Quota/5 }

// databaseOf reads the quota as the flag is read: zero is the default, and below zero is disabled.
func databaseOf(status *clientv3.StatusResponse) Database {
	return Database{Size: status.DbSize, InUse: status.DbSizeInUse, Quota: max(cmp.Or(status.DbSizeQuota, defaultQuota), 0)}
}
