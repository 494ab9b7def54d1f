package host

import (
	"context"
	_ "embed"
	"fmt"
	"net/netip"
	"strings"
)

//go:embed leftovers.sh
var leftoversScript string

// Leftovers is what an earlier cluster may have left on a host. Not all of it is harmful.
type Leftovers struct {
	// CNIConfigs are the files from which a container runtime chooses the pod network.
	CNIConfigs     []string
	StaticPods     []string
	KubeletDropIns []string
	// KubeletState is the kubelet's certificates and checkpoints.
	KubeletState []string
	// ControlPlaneFiles are the certificates and kubeconfigs that kubeadm reuses if they exist.
	ControlPlaneFiles []string
	// YurthubState is yurthub's directories that are not empty.
	YurthubState []string
	// UnitOverrides are the systemd drop-ins that set ExecStart for the kubelet, containerd or yurthub.
	UnitOverrides []string
	// Links are the network interfaces of well-known pod networks and of kube-proxy.
	Links []string
	// ServiceIPs are the addresses for which kube-proxy has iptables rules.
	ServiceIPs []netip.Addr
}

// FindLeftovers inspects a host that yurtadm has not set up. root is the host's root directory.
func FindLeftovers(ctx context.Context, h Host, root string) (Leftovers, error) {
	var found Leftovers
	out, err := Output(ctx, h, Script(leftoversScript, root))
	if err != nil {
		return found, fmt.Errorf("look for files of an earlier cluster: %w", err)
	}
	byKind := map[string]*[]string{
		"cni-config": &found.CNIConfigs, "static-pod": &found.StaticPods, "kubelet-drop-in": &found.KubeletDropIns,
		"kubelet-state": &found.KubeletState, "control-plane": &found.ControlPlaneFiles, "hub-state": &found.YurthubState,
		"unit-override": &found.UnitOverrides, "link": &found.Links,
	}
	for fields := strings.Split(string(out), "\x00"); len(fields) >= 2; fields = fields[2:] {
		kind, value := fields[0], fields[1]
		if list := byKind[kind]; list != nil {
			*list = append(*list, value)
		} else if address, err := netip.ParseAddr(value); kind == "service-ip" && err == nil {
			found.ServiceIPs = append(found.ServiceIPs, address)
		}
	}
	return found, nil
}
