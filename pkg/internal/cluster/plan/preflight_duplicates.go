package plan

import (
	"fmt"
	"net/netip"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// duplicateHostFinder detects hosts that are clones of each other, and hosts that are listed under two addresses.
type duplicateHostFinder struct {
	byName, byID map[string]string
	byIP         map[siteAddress]string
	record       *state.Record
}

// siteAddress distinguishes hosts at different sites that use the same private IP address.
type siteAddress struct {
	site string
	ip   netip.Addr
}

func (d *duplicateHostFinder) siteAddressOf(specHost *clusterfile.Host, ip netip.Addr) siteAddress {
	if specHost != nil && d.record.Pool(specHost.Pool) != nil && ip.IsValid() {
		return siteAddress{d.record.Pool(specHost.Pool).Site, ip}
	}
	return siteAddress{ip: ip}
}

func newDuplicateHostFinder(r *state.Record) *duplicateHostFinder {
	d := &duplicateHostFinder{byName: map[string]string{}, byID: map[string]string{}, byIP: map[siteAddress]string{}, record: r}
	for _, entry := range r.HostEntries {
		d.byName[entry.Node], d.byIP[d.siteAddressOf(state.FindHost(r.Spec, entry.Address), entry.IP)] = entry.Address, entry.Address
	}
	return d
}

func (d *duplicateHostFinder) check(h *state.Host, found *findings) {
	if other := registerUnique(d.byIP, d.siteAddressOf(&h.Host, h.Observed.IP), h.Address); other != "" {
		found.add(fmt.Sprintf("has the same IP address (%s) as %s", h.Observed.IP, other), "if they are the same host, list it only once")
		return
	}
	if other := registerUnique(d.byName, h.Name(), h.Address); other != "" {
		found.add(fmt.Sprintf("has the same name (%s) as %s", h.Name(), other), "rename one of them: "+renameCommand(h, "NAME"))
	}
	if other := registerUnique(d.byID, h.Observed.Facts.MachineID, h.Address); other != "" {
		found.addIgnorable("MachineID", "has the same machine ID as "+other,
			"if they are the same host, list it only once; on a clone, run: sudo rm /etc/machine-id && sudo systemd-machine-id-setup")
	}
}

// registerUnique records that address has key. If another address already has it, that address is returned.
func registerUnique[K comparable](owners map[K]string, key K, address string) string {
	var none K
	if other := owners[key]; other != "" && other != address && key != none {
		return other
	}
	owners[key] = address
	return ""
}
