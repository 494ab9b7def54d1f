package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// NodeType says whether a node must get by without its link.
type NodeType string

// The types.
const (
	Edge  NodeType = "edge"
	Cloud NodeType = "cloud"
)

func (m *machine) nodeType() NodeType {
	if m.edge {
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

// applyTo settles what a machine is to be. One that has been set up stays what it is.
func (o NodeOptions) applyTo(ctx context.Context, m *machine, cloudPool bool) error {
	if m.keepPlugins = o.KeepPlugins; m.own != nil {
		if o.Name != "" && o.Name != m.name() || o.Type != "" && o.Type != m.nodeType() {
			return refuse(fmt.Sprintf("%s is set up as the %s node %s", m.Address, m.nodeType(), m.name()), "to make it another, run yurtadm reset first")
		}
		return nil
	}
	if o.Type == Edge && cloudPool {
		return refuse("pool "+m.Pool+" is for cloud nodes", "leave out --node-type, or choose another pool")
	}
	m.node = cmp.Or(o.Name, m.node)
	m.edge = m.Pool != "" && !cloudPool && o.Type != Cloud
	if o.CRISocket == "" {
		return nil
	}
	listens, err := host.Holds(ctx, m.conn, `[ -S "$1" ]`, o.CRISocket)
	switch {
	case listens:
		m.criSocket = "unix://" + o.CRISocket
	case err == nil && o.CRISocket != strings.TrimPrefix(criSocket, "unix://"): // At that path we put our own.
		return refuse(fmt.Sprintf("%s has no socket %s", m.Address, o.CRISocket), "start that runtime, or leave out --cri-socket to get the image's containerd")
	}
	return err
}
