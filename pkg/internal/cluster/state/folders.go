package state

import "github.com/yurtadm/yurtadm/pkg/internal/release"

// Folder is a place that fills up, and may be on a disk of its own.
type Folder struct {
	Path string
	// Node and ControlPlane are the bytes that such a host needs there.
	Node, ControlPlane int64
	// Watched says that the kubelet keeps DiskReserve free there.
	Watched bool
}

// Folders lists those whose disks preflight checks.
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
