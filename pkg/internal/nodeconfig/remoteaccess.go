package nodeconfig

// RemoteAccessCondition is set on a Node only while it has no link for remote access. Its reasons follow.
const (
	RemoteAccessCondition = "RemoteAccessProblem"
	LinkUnreachable       = "ControlPlanesUnreachable"
	LinkRefused           = "LinkRefused"
)
