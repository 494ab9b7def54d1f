//go:build linux

package lab

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A cgroup's Owner is the cgroup directory of the process that boots the lab's hosts.
func TestOwnCgroupsAreFoundInEveryLayout(t *testing.T) {
	const v2 = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	for name, test := range map[string]struct {
		membership, mounts string
		want               cgroups
	}{
		"v2":                                 {"0::/system.slice/run-1.scope\n", v2, cgroups{{Owner: "/sys/fs/cgroup/system.slice/run-1.scope"}}},
		"v2, moved to a leaf by another lab": {"0::/a.scope/" + leafCgroup + "\n", v2, cgroups{{Owner: "/sys/fs/cgroup/a.scope"}}},
		"v2, moved to a leaf in a container": {"0::/" + leafCgroup + "\n", v2, cgroups{{Owner: "/sys/fs/cgroup"}}},
		"outside the mounted hierarchy":      {"0::/../other\n", v2, nil},
		"v1 with co-mounted and unmounted controllers": {
			"3:cpu,cpuacct:/user\n2:rdma:/\n1:name=systemd:/\n0::/\n",
			"31 30 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n" +
				"32 30 0:28 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd\n",
			cgroups{
				{Controllers: []string{"cpu", "cpuacct"}, Owner: "/sys/fs/cgroup/cpu,cpuacct/user"},
				{Controllers: []string{"name=systemd"}, Owner: "/sys/fs/cgroup/systemd"},
			},
		},
		"v1 in a container that sees a subtree": {
			"1:memory:/docker/abc/job\n",
			"31 30 0:27 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
			cgroups{{Controllers: []string{"memory"}, Owner: "/sys/fs/cgroup/memory/job"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, test.want, ownCgroups(test.membership, parseMounts(test.mounts)))
		})
	}
}

func TestCgroupsOutsideALabAreRejected(t *testing.T) {
	require.NoError(t, cgroups{{Owner: "/sys/fs/cgroup", Lab: "demo-X", Host: "cp1"}}.validate())
	require.Error(t, cgroups{{Owner: "/sys/fs/cgroup", Lab: "x/..", Host: "cp1"}}.validate())
	require.Error(t, cgroups{{Owner: "/sys/fs/cgroup", Lab: "demo-X", Host: "../other"}}.validate())
	require.Error(t, cgroups{{}}.validate())
}
