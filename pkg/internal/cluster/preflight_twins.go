package cluster

import (
	"fmt"
	"net/netip"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// twinFinder notices hosts that are clones of each other, or one host under two addresses.
type twinFinder struct {
	byName, byID map[string]string
	byIP         map[siteAddress]string
	record       *record
}

// siteAddress tells apart the hosts of two sites that use the same private addresses.
type siteAddress struct {
	site string
	ip   netip.Addr
}

func (t *twinFinder) locate(listed *clusterfile.Host, ip netip.Addr) siteAddress {
	if listed != nil && t.record.pool(listed.Pool) != nil && ip.IsValid() {
		return siteAddress{t.record.pool(listed.Pool).Site, ip}
	}
	return siteAddress{ip: ip}
}

func newTwinFinder(r *record) *twinFinder {
	t := &twinFinder{byName: map[string]string{}, byID: map[string]string{}, byIP: map[siteAddress]string{}, record: r}
	for _, known := range r.Members {
		t.byName[known.Node], t.byIP[t.locate(findHost(r.spec, known.Address), known.IP)] = known.Address, known.Address
	}
	return t
}

func (t *twinFinder) check(m *machine, found *findings) {
	if other := otherHolder(t.byIP, t.locate(&m.Host, m.ip), m.Address); other != "" {
		found.add(fmt.Sprintf("has the address %s, as %s has", m.ip, other), "if they are one host, list it once")
		return
	}
	if other := otherHolder(t.byName, m.name(), m.Address); other != "" {
		found.add(fmt.Sprintf("is called %s, as %s is", m.name(), other), "rename one: sudo hostnamectl set-hostname NAME")
	}
	if other := otherHolder(t.byID, m.facts.MachineID, m.Address); other != "" {
		found.doubt("MachineID", "has the same machine id as "+other,
			"if they are one host, list it once; on a clone: sudo rm /etc/machine-id && sudo systemd-machine-id-setup")
	}
}

// otherHolder notes that address has key, and returns another address that had it first.
func otherHolder[K comparable](holders map[K]string, key K, address string) string {
	var none K
	if other := holders[key]; other != "" && other != address && key != none {
		return other
	}
	holders[key] = address
	return ""
}
