package host

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
	"k8s.io/apimachinery/pkg/util/version"
)

//go:embed facts_containerd.sh
var containerdScript string

// Containerd describes how a host's existing containerd pulls images for the kubelet.
type Containerd struct {
	// ConfigFile need not exist. ConfigVersion is the format that it has, or should get.
	ConfigFile    string
	ConfigVersion int
	HasConfigFile bool
	CRIDisabled   bool
	// ConfigPath is the effective config_path, and HostsDirs are the directories that it searches for hosts.toml.
	ConfigPath string
	HostsDirs  []string
	// HasMirrors is true if the deprecated table registry.mirrors is set, which conflicts with config_path.
	HasMirrors bool
	// HasCustomDefaultHosts is true if the host has a _default/hosts.toml that does not list yurtadm's image mirror.
	HasCustomDefaultHosts bool
}

// RegistryTable returns the name of the table in ConfigFile that holds config_path.
func (c *Containerd) RegistryTable() string {
	switch c.ConfigVersion {
	case 1:
		return "plugins.cri.registry"
	case 2:
		return `plugins."io.containerd.grpc.v1.cri".registry`
	}
	return `plugins."io.containerd.cri.v1.images".registry`
}

// containerdDump is the part of "containerd config dump" that decides where images come from.
type containerdDump struct {
	Disabled []string `toml:"disabled_plugins"`
	Plugins  struct {
		// V1 has the settings of containerd 1.x, and V2 those of 2.x.
		V1 containerdImages `toml:"io.containerd.grpc.v1.cri"`
		V2 containerdImages `toml:"io.containerd.cri.v1.images"`
	} `toml:"plugins"`
}

type containerdImages struct {
	// LocalPull is true if the CRI plugin pulls images itself, without containerd's transfer service. It is nil before
	// containerd 2.1, where the plugin always does.
	LocalPull          *bool `toml:"use_local_image_pull"`
	DisableAnnotations bool  `toml:"disable_snapshot_annotations"`
	DiscardLayers      bool  `toml:"discard_unpacked_layers"`
	Downloads          int   `toml:"max_concurrent_downloads"`
	SyncFS             bool  `toml:"image_pull_with_sync_fs"`
	Registry           struct {
		ConfigPath string              `toml:"config_path"`
		Mirrors    map[string]struct{} `toml:"mirrors"`
		Configs    map[string]struct{} `toml:"configs"`
		Auths      map[string]struct{} `toml:"auths"`
	} `toml:"registry"`
}

// usesTransferService follows containerd's CheckLocalImagePullConfigs: the CRI plugin pulls images itself if any of
// these settings differs from its default.
func (i containerdImages) usesTransferService() bool {
	return i.LocalPull != nil && !*i.LocalPull && i.DisableAnnotations && !i.DiscardLayers && i.Downloads == 3 && !i.SyncFS &&
		len(i.Registry.Mirrors)+len(i.Registry.Configs)+len(i.Registry.Auths) == 0
}

// InspectContainerd returns nil if no containerd that can print its settings listens on the socket.
func InspectContainerd(ctx context.Context, h Host, socket string) (*Containerd, error) {
	out, err := Output(ctx, h, Script(containerdScript, socket))
	// The fields are the config file's path, containerd's version, the file's format version, and the config dump.
	fields := strings.Split(string(out), "\x00")
	if err != nil || len(fields) != 4 {
		return nil, err
	}
	var dump containerdDump
	if _, err := toml.Decode(fields[3], &dump); err != nil {
		return nil, fmt.Errorf("parse the output of containerd config dump: %w", err)
	}
	containerdVersion := version.MajorMinor(2, 0)
	for word := range strings.FieldsSeq(fields[1]) {
		if parsed, err := version.ParseGeneric(word); err == nil {
			containerdVersion = parsed
			break
		}
	}
	images, newestFormat := dump.Plugins.V2, 3
	if containerdVersion.Major() < 2 {
		images, newestFormat = dump.Plugins.V1, 2
	}
	c := &Containerd{
		ConfigFile: fields[0], ConfigVersion: newestFormat, ConfigPath: images.Registry.ConfigPath, HasMirrors: len(images.Registry.Mirrors) > 0,
		CRIDisabled: slices.Contains(dump.Disabled, "cri") || slices.Contains(dump.Disabled, "io.containerd.grpc.v1.cri"),
	}
	if format, err := strconv.Atoi(fields[2]); err == nil {
		c.ConfigVersion, c.HasConfigFile = format, true
	}
	if c.ConfigPath == "" && !c.HasMirrors && containerdVersion.AtLeast(version.MajorMinor(2, 3)) {
		c.ConfigPath = "/etc/containerd/certs.d:/etc/docker/certs.d" // The plugin sets this default, so it is missing from the dump.
	}
	// The transfer service treats a list as the name of one directory: containerd#12808.
	if c.HostsDirs = strings.Split(c.ConfigPath, ":"); images.usesTransferService() {
		c.HostsDirs = []string{c.ConfigPath}
	}
	return c, nil
}
