package nodeconfig

// RemoteAccessProblemCondition is set on a Node only while it has no link for remote access. Its reasons follow.
const (
	RemoteAccessProblemCondition = "RemoteAccessProblem"
	LinkUnreachable              = "ControlPlanesUnreachable"
	LinkRefused                  = "LinkRefused"
)
