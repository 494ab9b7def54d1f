package netcleanup

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/portguard"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Network lists the cluster's links, nftables tables and tc filter. Tables that other programs use too are
// passed over if keep names them, as "ip nat".
func Network(keep []string) ([]Leftover, error) {
	found, err := links()
	if err != nil {
		return nil, fmt.Errorf("list the links: %w", err)
	}
	more, err := tables(keep)
	if err != nil {
		return nil, fmt.Errorf("list the nftables tables: %w", err)
	}
	guarded, err := portguard.Attached()
	if err != nil {
		return nil, fmt.Errorf("list the tc filters: %w", err)
	}
	if guarded {
		more = append(more, Leftover{"tc filter on lo", portguard.Detach})
	}
	return append(found, more...), nil
}

// links leaves out routes and pods' own links, which go with these and with the pods' namespaces.
func links() (found []Leftover, err error) {
	for _, name := range []string{network.Device, nodeconfig.PodBridge} {
		link, err := netlink.LinkByName(name)
		if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
			continue
		} else if err != nil {
			return nil, err
		}
		found = append(found, Leftover{"link " + name, func() error { return netlink.LinkDel(link) }})
	}
	return found, nil
}

func tables(keep []string) (found []Leftover, err error) {
	conn := &nftables.Conn{}
	all, err := conn.ListTables()
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) {
		return nil, nil // The kernel has no nftables.
	} else if err != nil {
		return nil, err
	}
	for _, table := range all {
		family, known := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}[table.Family]
		if !known {
			continue
		}
		name, ours := family+" "+table.Name, false
		switch table.Name {
		case network.Table, "kube-proxy":
			ours = true
		case "cni_hostport":
			ours = !slices.Contains(keep, name)
		case "filter", "mangle", "nat":
			// iptables makes these for the kubelet and portmap, and cannot remove them.
			if !slices.Contains(keep, name) {
				if ours, err = inert(conn, table); err != nil {
					return nil, err
				}
			}
		}
		if ours {
			found = append(found, Leftover{"nftables table " + name, func() error {
				conn.DelTable(table)
				return conn.Flush()
			}})
		}
	}
	return found, nil
}

// inert reports whether a table has only built-in chains that are empty and accept everything.
func inert(conn *nftables.Conn, table *nftables.Table) (bool, error) {
	chains, err := conn.ListChainsOfTableFamily(table.Family)
	if err != nil {
		return false, err
	}
	for _, chain := range chains {
		if chain.Table.Name != table.Name {
			continue
		}
		if chain.Policy == nil || *chain.Policy != nftables.ChainPolicyAccept {
			return false, nil
		}
		// A rule that the library cannot decode is a rule all the same.
		if rules, err := conn.GetRules(table, chain); err != nil || len(rules) > 0 {
			return false, nil //nolint:nilerr // See above.
		}
	}
	return true, nil
}
