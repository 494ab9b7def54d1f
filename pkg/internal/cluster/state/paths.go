package state

// Paths on a host.
const (
	// ConfigDir is the first thing that yurtadm makes on a host, and the last that reset removes.
	ConfigDir = "/etc/yurtadm"
	// IdentityFile says which host of which cluster this is.
	IdentityFile = ConfigDir + "/identity.yaml"
	// BootstrapRecordFile holds the record until the API can, so that an interrupted init is finished
	// with the settings that it began with.
	BootstrapRecordFile = ConfigDir + "/founding.json"
	// GoodManifests has the last static pod manifests that worked.
	GoodManifests = ConfigDir + "/manifests"

	ProgramDir        = "/usr/local/bin/"
	ManifestsDir      = "/etc/kubernetes/manifests"
	AdminKubeconfig   = "/etc/kubernetes/admin.conf"
	KubeletConfigFile = "/var/lib/kubelet/config.yaml"
	KubeletDropIns    = "/etc/kubernetes/kubelet.conf.d"
	CRISocket         = "unix:///run/containerd/containerd.sock"
)
