package templates

import "net/netip"

// Containerd is containerd's main configuration.
type Containerd struct {
	// Sandbox is the name of the pause image.
	Sandbox string
	// CanRaiseLimits is true if the host's root user has CAP_SYS_RESOURCE.
	CanRaiseLimits bool
}

// Render returns the file.
func (c Containerd) Render() ([]byte, error) { return render("settings/containerd.toml", c) }

// ContainerdHosts is the hosts.toml that makes the image store containerd's default mirror.
type ContainerdHosts struct{ MirrorPort uint16 }

// Render returns the file.
func (c ContainerdHosts) Render() ([]byte, error) { return render("settings/containerd-hosts.toml", c) }

// ContainerdRegistries is the drop-in that sets containerd's certs.d directories, which are separated by colons.
type ContainerdRegistries struct{ ConfigPath string }

// Render returns the file.
func (c ContainerdRegistries) Render() ([]byte, error) {
	return render("settings/containerd-registries.toml", c)
}

// KubeletFlags is the kubelet's environment file, as kubeadm would write it.
type KubeletFlags struct {
	// Name is the node name. It is not quoted, so it must be a DNS name.
	Name string
	IP   netip.Addr
}

// Render returns the file.
func (k KubeletFlags) Render() ([]byte, error) { return render("settings/kubeadm-flags.env", k) }

// KonnectivityAgentHosts is the /etc/hosts that konnectivity-agent sees.
type KonnectivityAgentHosts struct {
	// Name and IP are the node's name and IP address.
	Name string
	IP   netip.Addr
	// ServerName is the name in the control planes' certificates.
	ServerName string
}

// Render returns the file.
func (k KonnectivityAgentHosts) Render() ([]byte, error) {
	return render("settings/konnectivity-agent.hosts", k)
}

// YurthubHosts is the /etc/hosts that yurthub sees.
type YurthubHosts struct{ ServerName string }

// Render returns the file.
func (y YurthubHosts) Render() ([]byte, error) { return render("settings/yurthub.hosts", y) }

// KernelModules is a file for modules-load.d.
type KernelModules struct{}

// Render returns the file.
func (k KernelModules) Render() ([]byte, error) { return render("settings/modules-load.conf", k) }

// Sysctl is a file for sysctl.d. A shell script also reads it, so it must have no comments, and keys must use slashes.
type Sysctl struct{ ConntrackMax int }

// Render returns the file.
func (s Sysctl) Render() ([]byte, error) { return render("settings/sysctl.conf", s) }

// NetworkManager is the configuration that leaves the pod network's interfaces unmanaged. Tunnel is the name of
// the VXLAN interface.
type NetworkManager struct{ Bridge, Tunnel string }

// Render returns the file.
func (n NetworkManager) Render() ([]byte, error) { return render("settings/networkmanager.conf", n) }

// Ports are those that a host's firewall must allow.
type Ports struct {
	TCP, UDP []uint16
}

// UFWProfile is ufw's application profile.
type UFWProfile Ports

// Render returns the file.
func (u UFWProfile) Render() ([]byte, error) { return render("settings/ufw.ini", u) }

// FirewalldService is firewalld's service definition.
type FirewalldService Ports

// Render returns the file.
func (f FirewalldService) Render() ([]byte, error) {
	return render("settings/firewalld-service.xml", f)
}

// FirewalldZone is the firewalld zone that accepts all traffic on the pod network's interfaces, Links.
type FirewalldZone struct{ Links []string }

// Render returns the file.
func (f FirewalldZone) Render() ([]byte, error) { return render("settings/firewalld-zone.xml", f) }
