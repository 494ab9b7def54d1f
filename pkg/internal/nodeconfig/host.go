package nodeconfig

// What yurtadm and yurt-maintenance agree on.
const (
	// ConfigDir is the first thing that yurtadm makes on a host, and the last that reset removes.
	ConfigDir = "/etc/yurtadm"
	// SavedStateDir holds what a host had before its installation.
	SavedStateDir = ConfigDir + "/before"
	// IsInstalled is a shell condition that holds once yurtadm has begun to set the host up. ConfigDir
	// alone says nothing: people keep a Clusterfile or a token in it.
	IsInstalled  = "{ [ -e " + SavedStateDir + " ] || [ -e " + File + " ]; }"
	ProgramDir   = "/usr/local/bin/"
	ManifestsDir = "/etc/kubernetes/manifests"
	CRISocket    = "unix:///run/containerd/containerd.sock"
	// LockFile is on each control plane, and on a node while it joins by itself.
	LockFile = "/run/yurtadm.lock"

	// DiskReserve is the percentage of a disk that the kubelet keeps free.
	DiskReserve = 5
)
