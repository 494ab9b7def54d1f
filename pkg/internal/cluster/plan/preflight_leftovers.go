package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// checkLeftovers rejects what an earlier cluster left on a new host, if it would break the node.
func (p *Preflight) checkLeftovers(h *state.Host, found *findings) {
	left := h.Observed.Leftovers
	reject := func(paths []string, kind, effect string) {
		if paths = withoutImageFiles(h, paths); len(paths) > 0 {
			found.addIgnorable("Leftovers", fmt.Sprintf("has leftover %s, which %s: %s", kind, effect, strings.Join(paths, ", ")),
				"delete each path, or move it to another directory")
		}
	}
	if !p.CustomPodNetwork {
		// The runtime loads only the first file in byte order, even if that file is invalid.
		reject(lists.Filter(left.CNIConfigs, func(file string) bool { return path.Base(file) < nodeconfig.CNIConfigName }),
			"CNI configuration", "the container runtime would use instead of "+nodeconfig.CNIConfigName)
	}
	reject(lists.Filter(left.StaticPods, isSystemStaticPod), "static pod manifests", "the kubelet would run")
	reject(left.KubeletState, "kubelet certificates or checkpoints", "the new kubelet would load")
	reject(lists.Filter(left.UnitOverrides, func(file string) bool { return overridesManagedUnit(h, file) }),
		"systemd drop-ins", "would override ExecStart of yurtadm's units")
	if h.ControlPlane {
		reject(left.ControlPlaneFiles, "control plane certificates or kubeconfigs", "are not signed by this cluster's CA")
	}
	if h.Desired.Edge {
		reject(left.YurthubState, "yurthub data", "the new yurthub would load")
	}
	if services := p.Record.Spec.ServiceSubnet; slices.ContainsFunc(left.ServiceIPs, services.Contains) {
		found.addIgnorable("Leftovers", fmt.Sprintf("has leftover iptables rules of kube-proxy in the chain KUBE-SERVICES, which would redirect traffic for the service subnet %s", services),
			"reboot the host to clear them")
	}
}

// LeftoverWarnings returns warnings about files on new hosts that affect the node, but that may be intended.
func (p *Preflight) LeftoverWarnings(hosts []*state.Host) (warnings []string) {
	for _, h := range hosts {
		left := h.Observed.Leftovers
		warn := func(paths []string, effect string) {
			if paths = withoutImageFiles(h, paths); len(paths) > 0 {
				warnings = append(warnings, fmt.Sprintf("%s: %s: %s; delete any that an earlier cluster left", h.Address, effect, strings.Join(paths, ", ")))
			}
		}
		if p.CustomPodNetwork { // The name of that network's CNI configuration file is unknown.
			warn(left.CNIConfigs, "the container runtime may use these CNI configurations instead of the image's")
		}
		warn(lists.Filter(left.StaticPods, func(file string) bool { return !isSystemStaticPod(file) }), "the kubelet will run these static pods")
		warn(left.KubeletDropIns, "the kubelet will load these configuration files")
	}
	return warnings
}

// withoutImageFiles omits the paths that the install replaces with the image's files.
func withoutImageFiles(h *state.Host, paths []string) []string {
	files := slices.Concat(h.Desired.Files, h.Desired.Release.Files, h.Desired.Release.PlainFiles())
	installed := slices.Concat(lists.Map(files, func(file image.File) string { return file.Path }),
		lists.Map(h.Desired.Release.Settings, func(setting release.ConfigFile) string { return setting.Path }))
	return lists.Filter(paths, func(file string) bool { return !slices.Contains(installed, file) })
}

// isSystemStaticPod reports whether a manifest is that of a control plane component or yurthub. The kubelet also runs a copy
// such as etcd.yaml.bak.
func isSystemStaticPod(file string) bool {
	name, _, _ := strings.Cut(path.Base(file), ".")
	return slices.Contains([]string{constants.Etcd, constants.KubeAPIServer, constants.KubeControllerManager, constants.KubeScheduler, "yurthub", "yurt-hub"}, name)
}

// overridesManagedUnit reports whether a drop-in belongs to a unit that yurtadm installs on the host.
func overridesManagedUnit(h *state.Host, dropIn string) bool {
	switch path.Base(path.Dir(dropIn)) {
	case "containerd.service.d":
		return h.Desired.CRISocket == "" // The host has no container runtime of its own.
	case "yurthub.service.d":
		return h.Desired.Edge
	}
	return true
}

// adviseOnLeftoverInterfaces returns the next step for a network conflict: to delete the first of the network interfaces in
// links that an earlier cluster left. If it left none, the result is the text in otherwise.
func adviseOnLeftoverInterfaces(h *state.Host, otherwise string, links ...string) string {
	for _, link := range links {
		if slices.Contains(h.Observed.Leftovers.Links, link) {
			return fmt.Sprintf("an earlier cluster left the interface %s: reboot the host, or run sudo ip link delete %[1]s", link)
		}
	}
	return otherwise
}
