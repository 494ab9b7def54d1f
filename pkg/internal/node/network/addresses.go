package network

import (
	"errors"
	"maps"
	"net/netip"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

// The files in which "yurt-node serve" tells the pod network daemon about addresses that the API may not have yet.
const (
	hostAddressFile   = "host-address.json"
	peerAddressesFile = "peer-addresses.json"
	addressesVersion  = 1
)

// PeerAddress is an address that a peer has confirmed by gossip.
type PeerAddress struct {
	Address netip.Addr `json:"address"`
	// Replaces is the InternalIP that the peer's Node had at that time. Any other InternalIP is newer than Address.
	Replaces netip.Addr `json:"replaces"`
}

// WriteHostAddress records the address that this host uses as a node.
func WriteHostAddress(dir string, address netip.Addr) error {
	return durable.Save(filepath.Join(dir, hostAddressFile), 0o644, addressesVersion, address)
}

// WritePeerAddresses records the confirmed addresses of peers, by node name.
func WritePeerAddresses(dir string, peers map[string]PeerAddress) error {
	return durable.Save(filepath.Join(dir, peerAddressesFile), 0o644, addressesVersion, peers)
}

// ReadPeerAddresses returns what WritePeerAddresses recorded, if anything.
func ReadPeerAddresses(dir string) (map[string]PeerAddress, error) {
	return durable.Load[map[string]PeerAddress](filepath.Join(dir, peerAddressesFile), addressesVersion)
}

// localAddresses are the addresses that were learned on the host and in its site.
type localAddresses struct {
	host  netip.Addr
	peers map[string]PeerAddress
}

// readLocalAddresses returns what it could read, also with an error.
func readLocalAddresses(dir string) (localAddresses, error) {
	host, hostErr := durable.Load[netip.Addr](filepath.Join(dir, hostAddressFile), addressesVersion)
	peers, peersErr := ReadPeerAddresses(dir)
	return localAddresses{host, peers}, errors.Join(hostErr, peersErr)
}

func (l localAddresses) equal(other localAddresses) bool {
	return l.host == other.host && maps.Equal(l.peers, other.peers)
}

// override returns the nodes with their newest known addresses. Only the API decides which nodes are peers, and
// which podCIDR each has.
func (l localAddresses) override(nodes Nodes, self string, isOnHost func(netip.Addr) bool) Nodes {
	current := maps.Clone(nodes)
	for name, node := range nodes {
		switch peer := l.peers[name]; {
		// After a rollback of yurt-node nothing updates the file, so the address may be gone.
		case name == self && l.host.Is4() && l.host != node.Address && isOnHost(l.host):
			node.Address = l.host
		case name != self && peer.Address.Is4() && peer.Replaces == node.Address:
			node.Address = peer.Address
		}
		current[name] = node
	}
	return current
}

func isOnHost(address netip.Addr) bool {
	_, err := underlayMTU(address)
	return err == nil
}
