package nodeconfig

const (
	// HostSettingsCondition is a condition that yurt-node sets on its Node only while it cannot apply a registry's
	// settings, the MTU or a plain file.
	HostSettingsCondition = "HostSettingsProblem"
	// PodMTUAnnotation on a Node is the MTU of its pod network. The node's peers send it no larger packet.
	PodMTUAnnotation = "apps.yurtadm.io/pod-mtu"
	// MinMTU is the smallest MTU for pods: the size that every IPv4 host must accept.
	MinMTU = 576
	// MaxMTU is the most that VXLAN can carry.
	MaxMTU = 65485

	// PlainFilesList has a line for each plain file that yurtadm installed. A reset restores those that have a
	// backup, and removes the others.
	PlainFilesList = plainFilesState + "/list"
	// PlainFilesFormat is the first line of PlainFilesList.
	PlainFilesFormat = "format 1"
	// PlainFileBackups has the host's own files that plain files have replaced.
	PlainFileBackups = plainFilesState + "/backups"
	// plainFilesState is outside the directories that an earlier yurtadm's reset deletes. A node that joined by token
	// may still have that yurtadm, which would not restore the backups.
	plainFilesState = "/var/lib/yurtadm-plain-files"
)
