package state

import "github.com/yurtadm/yurtadm/pkg/internal/release"

// Folder is a directory that needs free disk space. It may be on a separate disk.
type Folder struct {
	Path string
	// Node and ControlPlane are the free bytes that each role needs in it.
	Node, ControlPlane int64
	// Watched is true if the kubelet evicts pods to keep DiskReservePercent of its disk free.
	Watched bool
}

// Folders lists the directories whose disks preflight checks.
func Folders() []Folder {
	const mib = 1 << 20
	return []Folder{
		{Path: release.Dir, Node: 512 * mib, ControlPlane: 768 * mib},
		{Path: "/var/lib/containerd", Node: 512 * mib, ControlPlane: 1024 * mib, Watched: true},
		{Path: "/var/lib/kubelet", Watched: true},
		{Path: "/var/lib/yurtadm", ControlPlane: 768 * mib},
		{Path: "/var/lib/etcd", ControlPlane: 512 * mib},
	}
}
