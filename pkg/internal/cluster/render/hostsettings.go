package render

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/templates"
)

const (
	// maxPlainFilesSize limits the list of plain files as JSON. Nodes receive it, with their other settings, in one
	// environment variable of a pod, and Linux limits that to 128 KiB.
	maxPlainFilesSize = 80 << 10
	// registriesDropIn is part of the release, so containerd reads the generated directory only while the host runs a
	// yurt-node that updates it.
	registriesDropIn = "/etc/containerd/conf.d/00-yurtadm-registries.toml"
)

func appliesHostSettings(img *image.Image) bool { return img.Labels[release.HostSettingsLabel] != "" }

// releasePlainFiles returns the nodes' plain files with their paths in a release, by CPU architecture.
func releasePlainFiles(img *image.Image) map[string][]image.File {
	byArch := state.PlainFiles(img, image.Nodes)
	for _, files := range byArch {
		for i := range files {
			files[i].Path = release.PlainFilesDir + files[i].Path
		}
	}
	return byArch
}

// RollsOutPlainFiles reports whether the daemon "programs" of an image installs its plain files on nodes.
func RollsOutPlainFiles(img *image.Image) bool {
	list, err := json.Marshal(releasePlainFiles(img))
	return appliesHostSettings(img) && err == nil && len(list) <= maxPlainFilesSize
}

// withHostSettings adds the registries, the MTU and the plain files to a release. A control plane gets its plain files
// over SSH instead, because its static pods may need them and are updated before its release.
func withHostSettings(multiArch release.MultiArch, img *image.Image, spec *clusterfile.Cluster, role image.Role) (release.MultiArch, error) {
	if !appliesHostSettings(img) {
		return multiArch, nil
	}
	settings := release.HostSettings{Format: release.Format, Registries: spec.Registries, MTU: release.MTU{Default: spec.MTU}}
	if role == image.Nodes {
		settings.MTU.Pools = poolMTUs(spec)
		if settings.PlainFiles = RollsOutPlainFiles(img); settings.PlainFiles {
			plain := releasePlainFiles(img)
			for arch, programs := range multiArch.Files {
				multiArch.Files[arch] = slices.Concat(programs, plain[arch])
			}
		}
	}
	text, err := json.Marshal(settings)
	if err != nil {
		return multiArch, err
	}
	dropIn, err := templates.ContainerdRegistries{ConfigPath: release.RegistryConfigDir + ":" + state.ContainerdHostsDir}.Render()
	multiArch.Settings = append(multiArch.Settings, release.ConfigFile{Path: release.HostSettingsFile, Text: string(text)}, release.ConfigFile{Path: registriesDropIn, Text: string(dropIn)})
	return multiArch, err
}

// poolMTUs returns nil if no pool has an MTU.
func poolMTUs(spec *clusterfile.Cluster) (byPool map[string]int) {
	for _, pool := range spec.Pools {
		if pool.MTU != 0 {
			if byPool == nil {
				byPool = map[string]int{}
			}
			byPool[pool.Name] = pool.MTU
		}
	}
	return byPool
}

// HostSettingsWarnings returns a warning if the hosts that run an image's programs will not get some settings or files.
func HostSettingsWarnings(img *image.Image, spec *clusterfile.Cluster) []string {
	switch {
	case img.Kubernetes == "":
	case appliesHostSettings(img) && !RollsOutPlainFiles(img):
		return []string{fmt.Sprintf("image %s has too many plain files for a rollout, so nodes get them only when they join, or over SSH; put them in a container image", img.Name)}
	case !appliesHostSettings(img) && (len(spec.Registries) > 0 || spec.MTU != 0 || poolMTUs(spec) != nil):
		return []string{fmt.Sprintf("the hosts that run image %s ignore spec.registries and mtu; rebuild it on an image from this yurtadm version", img.Name)}
	}
	return nil
}

// AllHostSettingsWarnings returns HostSettingsWarnings for the cluster's image and those of the pools.
func AllHostSettingsWarnings(desired *state.Desired) []string {
	warnings := HostSettingsWarnings(desired.Image, desired.Record.Spec)
	for _, pinned := range desired.DistinctPinnedImages() {
		warnings = append(warnings, HostSettingsWarnings(pinned.Image, desired.Record.Spec)...)
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}
