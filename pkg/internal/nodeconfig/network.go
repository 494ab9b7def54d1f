package nodeconfig

import (
	"encoding/json"
	"fmt"
	"net/netip"
)

// NetworkStateFile has the podCIDR that the host's pods use. It outlives the Node object, and is
// missing until the pod network has run.
const NetworkStateFile = PodNetworkStateDir + "/state.json"

// ParsePodCIDR returns the podCIDR in the content of NetworkStateFile.
func ParsePodCIDR(data []byte) (netip.Prefix, error) {
	var state struct {
		PodCIDR netip.Prefix `json:"podCIDR"`
	}
	if err := json.Unmarshal(data, &state); err != nil {
		return netip.Prefix{}, fmt.Errorf("%s: %w", NetworkStateFile, err)
	}
	if !state.PodCIDR.IsValid() {
		return netip.Prefix{}, fmt.Errorf("%s has no podCIDR", NetworkStateFile)
	}
	return state.PodCIDR, nil
}
