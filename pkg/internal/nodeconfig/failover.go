package nodeconfig

import "strings"

const (
	// PeersLostCondition is on a Node while the hosts of some of its peers do not answer it. yurt-node renews its
	// lastHeartbeatTime. Its lastTransitionTime changes with the peers, and after a restart or an outage.
	PeersLostCondition = "SitePeersLost"
	// PeersLostReason also identifies the format of the condition's message, which is that of FormatLostPeers.
	PeersLostReason = "NoAnswer"

	// DeadCondition is set by the daemon controller on a Node whose pods it has moved. Its message is for people.
	DeadCondition = "Dead"
)

const peerSeparator = ", "

// FormatLostPeers returns the message of a PeersLostCondition.
func FormatLostPeers(names []string) string { return strings.Join(names, peerSeparator) }

// ParseLostPeers returns the node names in a PeersLostCondition, or none if it has an unknown format.
func ParseLostPeers(reason, message string) []string {
	if reason != PeersLostReason || message == "" {
		return nil
	}
	return strings.Split(message, peerSeparator)
}
