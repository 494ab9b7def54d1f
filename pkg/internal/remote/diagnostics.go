package remote

import (
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// File is the output of a Diagnostic.
type File struct {
	Name string `json:"name"`
	Text string `json:"text"`
	// Error is why the text is incomplete.
	Error string `json:"error,omitempty"`
}

// Diagnostic is a shell script, with its arguments, that prints one file of a support bundle. It changes nothing.
type Diagnostic struct {
	Name, Script string
	Args         []string
}

// Diagnostics returns what a support bundle has of each host. A node runs its own copy of this list, so that collecting
// a bundle needs no right to run commands.
func Diagnostics() (all []Diagnostic) {
	add := func(name, script string, args ...string) {
		all = append(all, Diagnostic{name, "set +e; exec 2>&1\n" + script + "\ntrue", args})
	}
	add("state.txt", `uptime; df -hl; systemctl --no-pager --failed; ls -l "$1" "$1/releases"; ip address; ip route; ctr -n k8s.io tasks ls`, release.Dir)
	add("settings.txt", `tail -v -n +1 "$1" "$2"/*.yaml "$3" "$4"/* /etc/containerd/config.toml /etc/cni/net.d/*`,
		nodeconfig.SettingsFile, nodeconfig.ManifestsDir, nodeconfig.KubeletConfigFile, nodeconfig.KubeletDropIns)
	for _, unit := range []string{"yurt-node", "yurt-switch", "yurt-maintenance", "containerd", "kubelet", "yurthub", "konnectivity-agent", "konnectivity-server"} {
		add(unit+".log", `journalctl -q --no-pager -o short-iso -n 3000 -u "$1" | cut -c1-2000`, unit)
	}
	add("system-pods.log", `tail -v -n 500 /var/log/pods/kube-system_*/*/*.log | cut -c1-2000`)
	return all
}
