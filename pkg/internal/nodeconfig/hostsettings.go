package nodeconfig

const (
	// HostSettingsCondition is a condition that yurt-node sets on its Node only while it cannot apply a registry's
	// settings, the MTU or a plain file.
	HostSettingsCondition = "HostSettingsProblem"
	// PodMTUAnnotation on a Node is the MTU of its pod network. The node's peers send it no larger packet.
	PodMTUAnnotation = "apps.yurtadm.io/pod-mtu"
	// MinMTU and MaxMTU limit the pods' MTU: the size that every IPv4 host must accept, and the most that VXLAN can carry.
	MinMTU, MaxMTU = 576, 65485

	// PlainFilesList has a line for each plain file that yurtadm installed, after the line PlainFilesFormat. If the host
	// had its own file at such a path, a copy is under PlainFileBackups. A reset restores those copies, and removes
	// the other listed files.
	PlainFilesList   = plainFilesState + "/list"
	PlainFilesFormat = "format 1"
	PlainFileBackups = plainFilesState + "/backups"
	// plainFilesState is outside the directories that an earlier yurtadm's reset deletes. A node that joined by token
	// may still have that yurtadm, which would not restore the backups.
	plainFilesState = "/var/lib/yurtadm-plain-files"
)
