// Package netcleanup removes a cluster's leftovers from a host's kernel and container runtime. It uses
// netlink and the CRI, because a host may not have ip, nft or crictl.
package netcleanup

// Leftover is one resource to remove.
type Leftover struct {
	// Name describes it, such as "link yurt0".
	Name   string
	Remove func() error
}
