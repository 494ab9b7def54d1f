package nodeconfig

// GossipPort is the TCP and UDP port on which the nodes of a site gossip.
const GossipPort = 7450

// SitePorts returns the ports that the nodes of a site use among themselves, each for TCP and UDP.
func SitePorts() []uint16 { return []uint16{GossipPort, DownloadSharingPort} }

// Conditions that yurt-node sets on its Node only while it has the problem, each followed by its reasons.
const (
	AddressCondition = "AddressProblem"
	// AddressLost means that the host has neither the node's address nor one to replace it.
	AddressLost = "AddressLost"
	// AddressChangeFailed means that a file could not be written, or a unit not restarted.
	AddressChangeFailed = "AddressChangeFailed"

	GossipCondition = "SiteGossipProblem"
	// GossipFailed means that the port could not be opened, or the peers' addresses not saved.
	GossipFailed = "GossipFailed"
)
