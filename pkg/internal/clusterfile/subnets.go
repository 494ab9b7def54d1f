package clusterfile

import (
	"net/netip"
	"strconv"
)

// NodeCapacity returns how many nodes can get a pod CIDR from the pod subnet.
func (c *Cluster) NodeCapacity() int {
	nodeBits := 24 // the controller manager's default
	if c.Kubeadm != nil {
		for _, arg := range c.Kubeadm.ControllerManager.ExtraArgs {
			if arg.Name == "node-cidr-mask-size" || arg.Name == "node-cidr-mask-size-ipv4" {
				nodeBits, _ = strconv.Atoi(arg.Value)
			}
		}
	}
	if nodeBits < c.PodSubnet.Bits() || nodeBits > 32 {
		return 0
	}
	return 1 << (nodeBits - c.PodSubnet.Bits())
}

// CheckHostsFitSubnets reports, without a login, what preflight would find later: too many hosts for the pod subnet,
// and a host inside a subnet. It is not part of Validate, because a running cluster may have skipped that check.
func (c *Cluster) CheckHostsFitSubnets() error {
	var p problems
	if capacity := c.NodeCapacity(); len(c.Hosts) > capacity {
		p.addf(c.DefinedAt, "there are %d hosts, but the pod subnet %s has capacity for %d: set a larger spec.networking.podSubnet", len(c.Hosts), c.PodSubnet, capacity)
	}
	for _, h := range c.Hosts {
		switch ip, _ := netip.ParseAddr(h.Address); { // No subnet contains a host name.
		case c.PodSubnet.Contains(ip):
			p.addf(h.DefinedAt, "the host %s is in the pod subnet %s: set another spec.networking.podSubnet", h.Address, c.PodSubnet)
		case c.ServiceSubnet.Contains(ip):
			p.addf(h.DefinedAt, "the host %s is in the service subnet %s: set another spec.networking.serviceSubnet", h.Address, c.ServiceSubnet)
		}
	}
	return p.err()
}
