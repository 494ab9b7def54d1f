// Package netcleanup removes what a cluster leaves in a host's kernel and container runtime. It does so
// by netlink and the CRI, because a host need not have ip, nft or crictl.
package netcleanup

// Leftover is one thing to remove.
type Leftover struct {
	// Name says what it is, such as "link yurt0".
	Name   string
	Remove func() error
}
