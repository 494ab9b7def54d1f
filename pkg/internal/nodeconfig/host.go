package nodeconfig

// What yurtadm and yurt-maintenance agree on.
const (
	// ConfigDir is the first thing that yurtadm makes on a host, and the last that reset removes.
	ConfigDir    = "/etc/yurtadm"
	ProgramDir   = "/usr/local/bin/"
	ManifestsDir = "/etc/kubernetes/manifests"
	CRISocket    = "unix:///run/containerd/containerd.sock"
	// LockFile is on each control plane, and on a node while it joins by itself.
	LockFile = "/run/yurtadm.lock"

	// DiskReserve is the percentage of a disk that the kubelet keeps free.
	DiskReserve = 5
)
