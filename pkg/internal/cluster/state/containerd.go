package state

// Where containerd learns of the image mirror.
const (
	ContainerdHostsDir     = "/etc/containerd/certs.d"
	ContainerdDefaultHosts = ContainerdHostsDir + "/_default/hosts.toml"
)
