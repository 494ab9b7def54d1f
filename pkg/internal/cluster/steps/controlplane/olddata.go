package controlplane

import (
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// oldEtcdDataRetention is how long a renamed etcd data directory is kept. A limit on their number alone would delete
// the original data while a restore is retried, as each retry renames one more directory.
const oldEtcdDataRetention = 30 * 24 * time.Hour

// moveEtcdData renames etcd's directory "member" to member.TIME. It removes the earlier such directories that are
// older than oldEtcdDataRetention, but always keeps the newest two.
func moveEtcdData(dataDir string, now time.Time) host.Command {
	const layout = "20060102T150405"
	const script = `[ -d "$1/member" ] || exit 0
mv "$1/member" "$1/member.$2" || exit
oldest_day=$3
set -- "$1"/member.[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]T[0-9][0-9][0-9][0-9][0-9][0-9]
while [ $# -gt 2 ]; do
	time=${1##*.}
	[ "${time%T*}" -ge "$oldest_day" ] || rm -rf "$1" || exit
	shift
done`
	return host.Script(script, dataDir, now.UTC().Format(layout), now.UTC().Add(-oldEtcdDataRetention).Format("20060102"))
}
