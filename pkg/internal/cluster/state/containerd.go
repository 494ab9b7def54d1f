package state

// Paths of containerd's registry mirror configuration.
const (
	ContainerdHostsDir     = "/etc/containerd/certs.d"
	ContainerdDefaultHosts = ContainerdHostsDir + "/_default/hosts.toml"
)
