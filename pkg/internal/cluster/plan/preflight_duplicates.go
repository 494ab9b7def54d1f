package plan

import (
	"fmt"
	"net/netip"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// duplicateFinder notices hosts that are clones of each other, or one host under two addresses.
type duplicateFinder struct {
	byName, byID map[string]string
	byIP         map[siteAddress]string
	record       *state.Record
}

// siteAddress tells apart the hosts of two sites that use the same private addresses.
type siteAddress struct {
	site string
	ip   netip.Addr
}

func (t *duplicateFinder) locate(listed *clusterfile.Host, ip netip.Addr) siteAddress {
	if listed != nil && t.record.Pool(listed.Pool) != nil && ip.IsValid() {
		return siteAddress{t.record.Pool(listed.Pool).Site, ip}
	}
	return siteAddress{ip: ip}
}

func newDuplicateFinder(r *state.Record) *duplicateFinder {
	t := &duplicateFinder{byName: map[string]string{}, byID: map[string]string{}, byIP: map[siteAddress]string{}, record: r}
	for _, known := range r.Members {
		t.byName[known.Node], t.byIP[t.locate(state.FindHost(r.Spec, known.Address), known.IP)] = known.Address, known.Address
	}
	return t
}

func (t *duplicateFinder) check(h *state.Host, found *findings) {
	if other := otherHolder(t.byIP, t.locate(&h.Host, h.Has.IP), h.Address); other != "" {
		found.add(fmt.Sprintf("has the address %s, as %s has", h.Has.IP, other), "if they are one host, list it once")
		return
	}
	if other := otherHolder(t.byName, h.Name(), h.Address); other != "" {
		found.add(fmt.Sprintf("is called %s, as %s is", h.Name(), other), "rename one: "+renameCommand(h, "NAME"))
	}
	if other := otherHolder(t.byID, h.Has.Facts.MachineID, h.Address); other != "" {
		found.addIgnorable("MachineID", "has the same machine id as "+other,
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
