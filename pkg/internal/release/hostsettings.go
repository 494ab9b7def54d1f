package release

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

const (
	// HostSettingsLabel is on the cluster images whose yurt-node applies HostSettings. The releases of other images have
	// no HostSettings, so their IDs are the same as with an earlier yurtadm.
	HostSettingsLabel = "io.yurtadm.host-settings"
	// HostSettingsFile is the path of the ConfigFile that holds the HostSettings as JSON.
	HostSettingsFile = "/var/lib/yurtadm/host-settings.json"
	// PlainFilesDir is the prefix of the paths of a release's plain files. Under it, every version of yurt-node downloads
	// and verifies them like programs. They are then copied to their destination paths.
	PlainFilesDir = "/var/lib/yurtadm/plain-files"
	// RegistryConfigDir is the certs.d directory that yurt-node generates for containerd.
	RegistryConfigDir = "/var/lib/yurtadm/certs.d"
)

// HostSettings are the parts of a release that yurt-node applies to its host. The previous release's yurt-node reads
// them too, so a later version may only add fields.
type HostSettings struct {
	Format     int        `json:"format"`
	Registries []Registry `json:"registries,omitempty"`
	MTU        MTU        `json:"mtu,omitzero"`
	// PlainFiles is true if the release lists all the plain files that the host should have, even if that is none.
	PlainFiles bool `json:"plainFiles,omitempty"`
}

// Registry is how hosts pull from one container registry.
type Registry struct {
	// Name is the HOST[:PORT] that image names start with.
	Name string `json:"name"`
	// CA holds PEM certificates that are trusted for the registry and its mirrors, in addition to the host's.
	CA string `json:"ca,omitempty"`
	// Mirrors are URLs, in the order to try them.
	Mirrors   []string `json:"mirrors,omitempty"`
	PlainHTTP bool     `json:"plainHTTP,omitempty"`
}

// MTU holds the configured MTUs of pods. Zero means that none is set.
type MTU struct {
	Default int            `json:"default,omitempty"`
	Pools   map[string]int `json:"pools,omitempty"`
}

// HostSettings returns the release's HostSettings. Their Format is zero if it has none.
func (r Release) HostSettings() (settings HostSettings, err error) {
	if i := r.hostSettingsIndex(); i >= 0 {
		if err := json.Unmarshal([]byte(r.Settings[i].Text), &settings); err != nil {
			return settings, fmt.Errorf("%s of release %s: %w", HostSettingsFile, r.ID(), err)
		}
	}
	return settings, nil
}

// HasHostSettings reports whether the release has HostSettings, and so a yurt-node that applies them.
func (r Release) HasHostSettings() bool { return r.hostSettingsIndex() >= 0 }

func (r Release) hostSettingsIndex() int {
	return slices.IndexFunc(r.Settings, func(file ConfigFile) bool { return file.Path == HostSettingsFile })
}

// PlainFiles returns the release's plain files, with their destination paths.
func (r Release) PlainFiles() (files []image.File) {
	for _, file := range r.Files {
		if relative, found := strings.CutPrefix(file.Path, PlainFilesDir+"/"); found {
			file.Path = "/" + relative
			files = append(files, file)
		}
	}
	return files
}
