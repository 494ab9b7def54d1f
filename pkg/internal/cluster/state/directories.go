package state

import "github.com/yurtadm/yurtadm/pkg/internal/release"

// RequiredDir is a directory that needs free disk space. It may be on a separate disk.
type RequiredDir struct {
	Path string
	// Node and ControlPlane are the free bytes that each role needs in it.
	Node, ControlPlane int64
	// HasEvictionThreshold is true if the kubelet evicts pods to keep DiskReservePercent of its disk free.
	HasEvictionThreshold bool
}

// RequiredDirs lists the directories whose disks preflight checks.
func RequiredDirs() []RequiredDir {
	const mib = 1 << 20
	return []RequiredDir{
		{Path: release.Dir, Node: 512 * mib, ControlPlane: 768 * mib},
		{Path: "/var/lib/containerd", Node: 512 * mib, ControlPlane: 1024 * mib, HasEvictionThreshold: true},
		{Path: "/var/lib/kubelet", HasEvictionThreshold: true},
		{Path: "/var/lib/yurtadm", ControlPlane: 768 * mib},
		{Path: "/var/lib/etcd", ControlPlane: 512 * mib},
	}
}
