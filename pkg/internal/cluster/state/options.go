package state

import "k8s.io/apimachinery/pkg/labels"

// NodeType distinguishes edge nodes, which keep working when disconnected from the control plane, from cloud nodes.
type NodeType string

// The node types.
const (
	Edge  NodeType = "edge"
	Cloud NodeType = "cloud"
)

// Type returns the host's desired node type.
func (h *Host) Type() NodeType {
	if h.Desired.Edge {
		return Edge
	}
	return Cloud
}

// NodeOptions are the options for a node that joins over SSH or by token.
type NodeOptions struct {
	Pool string
	// Name defaults to the host name. Type defaults to Cloud if the host has no pool or its pool is for cloud nodes, and
	// otherwise to Edge.
	Name   string
	Type   NodeType
	Labels labels.Set
	// CRISocket is the socket path of a container runtime that is already installed on the host, if any.
	CRISocket string
	// KeepCNIPlugins keeps the CNI plugin binaries that the host already has.
	KeepCNIPlugins bool
	// IgnoredChecks lists the preflight checks whose errors are shown as warnings.
	IgnoredChecks []string
}
