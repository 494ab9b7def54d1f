package nodeconfig

// Values that yurtadm and the programs on a host share.
const (
	// ConfigDir is the first thing that yurtadm creates on a host, and the last that reset removes.
	ConfigDir = "/etc/yurtadm"
	// SavedStateDir records the host's state from before the installation, so that reset can restore it.
	SavedStateDir = ConfigDir + "/before"
	// IsInstalledShellTest is a shell condition that is true once yurtadm has started to set up the host. ConfigDir alone
	// does not prove that: users keep a Clusterfile or a token in it.
	IsInstalledShellTest = "{ [ -e " + SavedStateDir + " ] || [ -e " + SettingsFile + " ]; }"
	ProgramDir           = "/usr/local/bin/"
	ManifestsDir         = "/etc/kubernetes/manifests"
	CRISocket            = "unix:///run/containerd/containerd.sock"
	// KubeletConfigFile is the kubelet's configuration. The files in KubeletDropIns override it.
	KubeletConfigFile = "/var/lib/kubelet/config.yaml"
	KubeletDropIns    = "/etc/kubernetes/kubelet.conf.d"
	// LockFile is locked by the process that is changing the host. It is used on each control plane, and on a node
	// while it joins by token.
	LockFile = "/run/yurtadm.lock"

	// DiskReservePercent is the percentage of a disk that the kubelet keeps free.
	DiskReservePercent = 5
)
