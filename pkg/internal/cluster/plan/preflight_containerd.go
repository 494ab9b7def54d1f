package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// checkContainerd checks that a preinstalled containerd would pull from the image store.
func checkContainerd(h *state.Host, found *findings) {
	const check = "Runtime" // its name in --ignore-preflight-errors
	c := h.Observed.Facts.Containerd
	if c == nil || h.Desired.CRISocket == "" {
		return
	}
	if c.CRIDisabled {
		found.addIgnorable(check, "its containerd has the CRI plugin disabled", "remove it from disabled_plugins in "+c.ConfigFile+", and restart containerd")
	}
	if !slices.ContainsFunc(c.HostsDirs, func(dir string) bool { return path.Clean(dir) == state.ContainerdHostsDir }) {
		cause := fmt.Sprintf("its containerd would not pull from the image store: with config_path = %q it does not read %s", c.ConfigPath, state.ContainerdHostsDir)
		if len(c.HostsDirs) == 1 && strings.Contains(c.ConfigPath, ":") {
			cause += ", because it treats the list as a single directory"
		}
		next := "set this in " + c.ConfigFile + ", and restart containerd:\n"
		if c.HasMirrors {
			next = "replace the table registry.mirrors with hosts.toml files, " + next
		}
		if !c.HasConfigFile {
			next += fmt.Sprintf("  version = %d\n", c.ConfigVersion)
		}
		found.addIgnorable(check, cause, fmt.Sprintf("%s  [%s]\n  config_path = %q", next, c.RegistryTable(), state.ContainerdHostsDir))
	}
	if c.HasCustomDefaultHosts {
		found.addIgnorable(check, "its containerd would not pull from the image store: it already has another default mirror",
			fmt.Sprintf("add this to %s, before its other hosts:\n  [host.\"http://127.0.0.1:%d\"]\n  capabilities = [\"pull\", \"resolve\"]", state.ContainerdDefaultHosts, nodeconfig.MirrorPort))
	}
}
