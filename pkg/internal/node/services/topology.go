package services

import (
	"net/netip"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
)

// Topology is what a node knows of its place in the network. A zero field means that it does not know.
type Topology struct {
	// Address is the node's own.
	Address netip.Addr
	// Edge is set on a node that runs yurthub.
	Edge bool
	// Nodes are those of the site, including this one. They are unknown with another pod network.
	Nodes     network.Nodes
	PodSubnet netip.Prefix
	// LostPeers are the nodes of the site that have stopped answering.
	LostPeers []string
	// LANs reports whether the node can answer at a LAN address.
	LANs interface{ CanAnswerAt(netip.Addr) bool }
}

// locality is where an endpoint is, seen from this node.
type locality int

const (
	inSite locality = iota
	// outsideCluster is an address that the user has given, and that belongs to no node.
	outsideCluster
	// onHostInOtherSite is the address of a node in another site. It may be routable, or it may belong to another machine here.
	onHostInOtherSite
	// onPodInOtherSite is in the pod network of another site, which is never reachable.
	onPodInOtherSite
)

func (t Topology) locate(e endpoint) locality {
	if _, isPeer := t.Nodes[e.NodeName]; isPeer || len(t.Nodes) == 0 {
		return inSite
	}
	switch address := e.address(); {
	case e.NodeName == "" && t.hasPod(address):
		return inSite
	case t.PodSubnet.Contains(address):
		return onPodInOtherSite
	case e.NodeName != "":
		return onHostInOtherSite
	}
	return outsideCluster
}

func (t Topology) hasPod(address netip.Addr) bool {
	for _, node := range t.Nodes {
		if node.PodCIDR.Contains(address) {
			return true
		}
	}
	return false
}

func (t Topology) isLost(node string) bool { return slices.Contains(t.LostPeers, node) }
