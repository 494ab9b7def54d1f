package templates

// UnitName is the file name of a systemd unit.
type UnitName string

// The units that yurtadm installs. SwitchPath starts SwitchService, which switches the host to a new release.
// MaintenanceService runs on control planes, for backups, certificate renewal and etcd's maintenance.
const (
	ContainerdService         UnitName = "containerd.service"
	KonnectivityAgentService  UnitName = "konnectivity-agent.service"
	KonnectivityServerService UnitName = "konnectivity-server.service"
	KubeletService            UnitName = "kubelet.service"
	MaintenanceService        UnitName = "yurt-maintenance.service"
	SwitchPath                UnitName = "yurt-switch.path"
	SwitchService             UnitName = "yurt-switch.service"
	YurtNodeService           UnitName = "yurt-node.service"
	YurthubService            UnitName = "yurthub.service"
)

// Unit is a systemd unit for one node.
type Unit struct {
	File UnitName
	// Name is the node name. It and Pool are not quoted, so they must be DNS names.
	Name, Pool string
	// Edge makes the kubelet reach the API through yurthub.
	Edge bool
}

// Render returns the unit file.
func (u Unit) Render() ([]byte, error) { return render("systemd/"+string(u.File), u) }

// Environment is a drop-in that gives a service one variable.
type Environment struct {
	// Variable is NAME=value. It is not quoted.
	Variable string
}

// Render returns the drop-in.
func (e Environment) Render() ([]byte, error) { return render("systemd/environment.conf", e) }
