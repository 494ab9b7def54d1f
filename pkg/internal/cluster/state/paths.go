package state

import "github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"

// Paths on a host.
const (
	ConfigDir = nodeconfig.ConfigDir
	// IdentityFile says which host of which cluster this is.
	IdentityFile = ConfigDir + "/identity.yaml"
	// BootstrapRecordFile holds the record until the API can, so that an interrupted init is finished
	// with the settings that it began with.
	BootstrapRecordFile = ConfigDir + "/founding.json"
	// GoodManifests has the last static pod manifests that worked.
	GoodManifests = ConfigDir + "/manifests"

	ProgramDir        = nodeconfig.ProgramDir
	ManifestsDir      = nodeconfig.ManifestsDir
	AdminKubeconfig   = "/etc/kubernetes/admin.conf"
	KubeletConfigFile = "/var/lib/kubelet/config.yaml"
	KubeletDropIns    = "/etc/kubernetes/kubelet.conf.d"
	CRISocket         = nodeconfig.CRISocket
)
