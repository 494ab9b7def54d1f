package clusterfile

import (
	"cmp"
	"net/netip"
)

const (
	// DefaultName is the cluster name that is used if none is set.
	DefaultName = "default"

	// Allows 4,096 nodes with a /24 each. It avoids 100.64.0.0/10, which Tailscale and mobile carriers often use
	// at the edge, and the default networks of Docker, k3s and the major clouds.
	defaultPodSubnet     = "10.208.0.0/12"
	defaultServiceSubnet = "10.96.0.0/16"
	defaultDNSDomain     = "cluster.local"
)

// Default sets the default values of unset fields. It is idempotent.
func (c *Cluster) Default() {
	c.Name = cmp.Or(c.Name, DefaultName)
	c.PodSubnet = cmp.Or(c.PodSubnet, netip.MustParsePrefix(defaultPodSubnet))
	c.ServiceSubnet = cmp.Or(c.ServiceSubnet, netip.MustParsePrefix(defaultServiceSubnet))
	if c.Kubelet != nil {
		c.DNSDomain = cmp.Or(c.DNSDomain, c.Kubelet.ClusterDomain)
	}
	c.DNSDomain = cmp.Or(c.DNSDomain, defaultDNSDomain)

	listed := map[string]bool{}
	for _, pool := range c.Pools {
		listed[pool.Name] = true
	}
	for i := range c.Hosts {
		host := &c.Hosts[i]
		host.SSH = host.SSH.WithDefaults(c.SSH)
		if host.Pool != "" && !listed[host.Pool] {
			listed[host.Pool] = true
			c.Pools = append(c.Pools, Pool{Name: host.Pool, DefinedAt: host.DefinedAt})
		}
	}
}

// WithDefaults returns s with its empty fields taken from fallback.
func (s SSH) WithDefaults(fallback SSH) SSH {
	return SSH{
		User:       cmp.Or(s.User, fallback.User),
		Port:       cmp.Or(s.Port, fallback.Port),
		Key:        cmp.Or(s.Key, fallback.Key),
		KnownHosts: cmp.Or(s.KnownHosts, fallback.KnownHosts),
		Config:     cmp.Or(s.Config, fallback.Config),
		Password:   cmp.Or(s.Password, fallback.Password),
		Passphrase: cmp.Or(s.Passphrase, fallback.Passphrase),
	}
}
