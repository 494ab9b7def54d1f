package state

import "k8s.io/apimachinery/pkg/labels"

// NodeType says whether a node must get by without its link.
type NodeType string

// The types.
const (
	Edge  NodeType = "edge"
	Cloud NodeType = "cloud"
)

// Type returns what kind of node the host is to be.
func (h *Host) Type() NodeType {
	if h.Want.Edge {
		return Edge
	}
	return Cloud
}

// NodeOptions are the choices for a node that joins, by either way.
type NodeOptions struct {
	Pool string
	// Name defaults to the host's, and Type to the pool's.
	Name   string
	Type   NodeType
	Labels labels.Set
	// CRISocket is the path of a container runtime's socket, if the host has a runtime of its own.
	CRISocket   string
	KeepPlugins bool
	// Ignore names preflight checks that only warn.
	Ignore []string
}
