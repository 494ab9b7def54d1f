package network

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

const stateVersion = 1

// State is what the daemon "pod-network", which sets up routes, writes on its host for the daemon "cni", which installs
// the CNI plugins. So that one needs no API access, and writes no configuration before the network exists.
type State struct {
	Version int `json:"version"`
	// PodCIDR is this node's part of the pod subnet.
	PodCIDR netip.Prefix `json:"podCIDR"`
	// MTU is the size of the largest packet that a pod may send.
	MTU int `json:"mtu"`
	// PodSubnet is the cluster's. An earlier daemon does not write it.
	PodSubnet netip.Prefix `json:"podSubnet,omitzero"`
}

func statePath(dir string) string { return filepath.Join(dir, "state.json") }

// ReadState returns the state in dir, or an fs.ErrNotExist if the pod network has not run yet.
func ReadState(dir string) (State, error) {
	data, err := os.ReadFile(statePath(dir))
	if err != nil {
		return State{}, err
	}
	var state State
	if err := json.Unmarshal(data, &state); err != nil {
		return State{}, fmt.Errorf("%s: %w", statePath(dir), err)
	}
	if state.Version != stateVersion || !state.PodCIDR.IsValid() || state.MTU <= 0 {
		return State{}, fmt.Errorf("%s is not a pod network state of version %d: run the daemons cni and pod-network from the same cluster image", statePath(dir), stateVersion)
	}
	return state, nil
}

// WriteState records the state in dir, in the current version.
func WriteState(dir string, state State) error {
	state.Version = stateVersion
	return durable.WriteJSON(statePath(dir), state)
}
