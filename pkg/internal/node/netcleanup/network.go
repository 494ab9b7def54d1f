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

// ListNetworkLeftovers lists the cluster's network interfaces, nftables tables and tc filter. A table that other
// programs also use is skipped if keep names it, such as "ip nat".
func ListNetworkLeftovers(keep []string) ([]Leftover, error) {
	found, err := listLinks()
	if err != nil {
		return nil, fmt.Errorf("list the network interfaces: %w", err)
	}
	more, err := listTables(keep)
	if err != nil {
		return nil, fmt.Errorf("list the nftables tables: %w", err)
	}
	attached, err := portguard.IsAttached()
	if err != nil {
		return nil, fmt.Errorf("list the tc filters: %w", err)
	}
	if attached {
		more = append(more, Leftover{"tc filter on lo", portguard.Detach})
	}
	return append(found, more...), nil
}

// listLinks omits routes and pod interfaces, which the kernel deletes with these links and the pods' namespaces.
func listLinks() (found []Leftover, err error) {
	for _, name := range []string{network.VXLANDevice, nodeconfig.PodBridge} {
		link, err := netlink.LinkByName(name)
		if _, notFound := errors.AsType[netlink.LinkNotFoundError](err); notFound {
			continue
		} else if err != nil {
			return nil, err
		}
		found = append(found, Leftover{"link " + name, func() error { return netlink.LinkDel(link) }})
	}
	return found, nil
}

func listTables(keep []string) (found []Leftover, err error) {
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
		name, owned := family+" "+table.Name, false
		switch table.Name {
		case network.NftablesTable, "kube-proxy":
			owned = true
		case "cni_hostport":
			owned = !slices.Contains(keep, name)
		case "filter", "mangle", "nat":
			// iptables creates these for the kubelet and portmap, and cannot remove them.
			if !slices.Contains(keep, name) {
				if owned, err = isEmptyTable(conn, table); err != nil {
					return nil, err
				}
			}
		}
		if owned {
			found = append(found, Leftover{"nftables table " + name, func() error {
				conn.DelTable(table)
				return conn.Flush()
			}})
		}
	}
	return found, nil
}

// isEmptyTable reports whether a table has only built-in chains, with no rules and the policy accept.
func isEmptyTable(conn *nftables.Conn, table *nftables.Table) (bool, error) {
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
		// A rule that the library cannot decode still counts as a rule.
		if rules, err := conn.GetRules(table, chain); err != nil || len(rules) > 0 {
			return false, nil //nolint:nilerr // See above.
		}
	}
	return true, nil
}
