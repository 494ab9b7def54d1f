package state

import "github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"

// Paths on a host.
const (
	ConfigDir = nodeconfig.ConfigDir
	// IdentityFile identifies the host and its cluster.
	IdentityFile = ConfigDir + "/identity.yaml"
	// BootstrapRecordFile is the bootstrap record. It holds the cluster record until the API server is up, so that an
	// interrupted init resumes with its original settings.
	BootstrapRecordFile = ConfigDir + "/founding.json"
	// LastGoodManifestsDir holds the last static pod manifests that worked.
	LastGoodManifestsDir = ConfigDir + "/manifests"

	ProgramDir        = nodeconfig.ProgramDir
	ManifestsDir      = nodeconfig.ManifestsDir
	AdminKubeconfig   = "/etc/kubernetes/admin.conf"
	KubeletConfigFile = nodeconfig.KubeletConfigFile
	KubeletDropIns    = nodeconfig.KubeletDropIns
	CRISocket         = nodeconfig.CRISocket
)
