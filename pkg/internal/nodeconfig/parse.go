package nodeconfig

import (
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/yaml"
)

// Parse reads and checks the content of SettingsFile, yurt-node's configuration on a host.
func Parse(data []byte) (Config, error) {
	var c Config
	if err := yaml.UnmarshalStrict(data, &c); err != nil {
		return Config{}, err
	}
	switch {
	case c.APIVersion != APIVersion || c.Kind != SettingsKind:
		return Config{}, fmt.Errorf("has apiVersion %q and kind %q, want %q and %q", c.APIVersion, c.Kind, APIVersion, SettingsKind)
	case len(c.ControlPlanes) == 0 || slices.Contains(c.ControlPlanes, Endpoint{}):
		return Config{}, errors.New("controlPlanes must list at least one address")
	case c.ServesImageStore && !c.Address.IsValid():
		return Config{}, errors.New("serveStore requires an address to listen on")
	}
	return c, nil
}
