package cni

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"

	"github.com/yurtadm/yurtadm/pkg/internal/node/ipam"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

type conflist struct {
	CNIVersion string   `json:"cniVersion"`
	Name       string   `json:"name"`
	Plugins    []plugin `json:"plugins"`
}

type plugin struct {
	Type             string       `json:"type"`
	Bridge           string       `json:"bridge,omitempty"`
	MTU              int          `json:"mtu,omitempty"`
	IsDefaultGateway bool         `json:"isDefaultGateway,omitempty"`
	ForceAddress     bool         `json:"forceAddress,omitempty"`
	HairpinMode      bool         `json:"hairpinMode,omitempty"`
	IPAM             ipam.Config  `json:"ipam,omitzero"`
	Capabilities     capabilities `json:"capabilities,omitzero"`
}

type capabilities struct {
	PortMappings bool `json:"portMappings"`
}

func renderConflist(state network.State) ([]byte, error) {
	data, err := json.MarshalIndent(conflist{
		CNIVersion: "1.0.0",
		Name:       NetworkName,
		Plugins: []plugin{
			{
				Type: "bridge", Bridge: nodeconfig.PodBridge, MTU: state.MTU, IsDefaultGateway: true, HairpinMode: true,
				// A host that joins again may get another podCIDR while its bridge still exists.
				ForceAddress: true,
				IPAM:         ipam.Config{Type: ipam.Name, Subnet: state.PodCIDR},
			},
			// portmap runs iptables or nft only for a pod with a hostPort.
			{Type: portmapWrapper, Capabilities: capabilities{PortMappings: true}},
		},
	}, "", "  ")
	return append(data, '\n'), err
}

// PortmapPlugin returns the name of the plugin that maps hostPorts in a CNI configuration.
func PortmapPlugin(data []byte) (string, error) {
	var config conflist
	if err := json.Unmarshal(data, &config); err != nil {
		return "", err
	}
	for _, p := range config.Plugins {
		if p.Capabilities.PortMappings {
			return p.Type, nil
		}
	}
	return "", fmt.Errorf("the CNI configuration %s has no plugin for hostPorts", config.Name)
}

// ReadSubnet returns the subnet of new pods' addresses, from the CNI configuration at path.
func ReadSubnet(path string) (netip.Prefix, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return netip.Prefix{}, err
	}
	var config conflist
	if err := json.Unmarshal(data, &config); err != nil {
		return netip.Prefix{}, fmt.Errorf("%s: %w", path, err)
	}
	for _, p := range config.Plugins {
		if p.IPAM.Type == ipam.Name && p.IPAM.Subnet.IsValid() {
			return p.IPAM.Subnet, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("%s has no subnet for %s", path, ipam.Name)
}
