package ipam

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Name is the plugin's type, and the name of its file.
const Name = "yurt-ipam"

// AllocationsDir has a file for each address that is allocated to a sandbox.
const AllocationsDir = "/run/yurtadm/ipam"

// Config is the "ipam" part of a network's configuration.
type Config struct {
	Type   string       `json:"type"`
	Subnet netip.Prefix `json:"subnet"`
}

type netConf struct {
	CNIVersion string `json:"cniVersion"`
	IPAM       Config `json:"ipam"`
}

// Main handles the one CNI request that this process was started for, and exits if that fails. A pod gets its
// address only after awaitNetwork has succeeded.
func Main(about string, awaitNetwork func() error) {
	// An allocation ends with a reboot. A lease keeps the address for its pod across reboots.
	d := dirs{leases: nodeconfig.StateDir + "/ipam", allocations: AllocationsDir, pods: "/var/lib/kubelet/pods"}
	add := func(args *skel.CmdArgs) error {
		if err := awaitNetwork(); err != nil {
			return err
		}
		result, err := d.add(args)
		if err != nil {
			return err
		}
		return result.Print()
	}
	skel.PluginMainFuncs(skel.CNIFuncs{Add: add, Del: d.del, Check: d.check}, version.PluginSupports("0.3.0", "0.3.1", "0.4.0", "1.0.0"), about)
}

func (d dirs) add(args *skel.CmdArgs) (types.Result, error) {
	var conf netConf
	if err := json.Unmarshal(args.StdinData, &conf); err != nil {
		return nil, fmt.Errorf("parse the CNI network configuration: %w", err)
	}
	subnet := conf.IPAM.Subnet
	if !subnet.Addr().Is4() || subnet.Bits() > 30 {
		return nil, fmt.Errorf("ipam.subnet is %s, and must be an IPv4 range of /30 or larger", subnet)
	}
	var addr netip.Addr
	err := d.withLock(func(s *store) (err error) {
		addr, err = s.acquire(subnet, parseOwner(args))
		return err
	})
	if err != nil {
		return nil, err
	}
	result := current.Result{CNIVersion: current.ImplementedSpecVersion, IPs: []*current.IPConfig{{
		Address: net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(subnet.Bits(), addr.BitLen())},
		Gateway: gateway(subnet).AsSlice(),
	}}}
	return result.GetAsVersion(conf.CNIVersion)
}

func (d dirs) del(args *skel.CmdArgs) error {
	return d.withLock(func(s *store) error { return s.release(parseOwner(args)) })
}

func (d dirs) check(args *skel.CmdArgs) error {
	return d.withLock(func(s *store) error {
		if _, ok := s.findAllocation(parseOwner(args)); !ok {
			return fmt.Errorf("container %s has no address on interface %s", args.ContainerID, args.IfName)
		}
		return nil
	})
}

func parseOwner(args *skel.CmdArgs) owner {
	o := owner{Sandbox: args.ContainerID, Interface: args.IfName}
	for pair := range strings.SplitSeq(args.Args, ";") {
		// The UID is used as a directory name. A value that could be a path is treated as "not a pod".
		if uid, ok := strings.CutPrefix(pair, "K8S_POD_UID="); ok && !strings.ContainsAny(uid, "./") {
			o.Pod = uid
		}
		if namespace, ok := strings.CutPrefix(pair, "K8S_POD_NAMESPACE="); ok {
			o.Namespace = namespace
		}
	}
	return o
}
