// Package release describes one version of a host's own programs, and where it is stored on the host.
package release

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// Each file of a release is stored in that release's directory. Its usual path on the host is a symlink
// through CurrentLink, so that one rename switches all files.
const (
	Dir = "/opt/yurtadm"
	// CurrentLink links to the directory of the release in use, and LastGoodLink to the last healthy one.
	CurrentLink  = Dir + "/current"
	LastGoodLink = Dir + "/good"
	// WantedLink links to a completely downloaded release to switch to. The link is removed once the host has accepted
	// or rejected that release.
	WantedLink = Dir + "/wanted"
	// ManifestFile, in a release's directory, holds the Release as JSON.
	ManifestFile = "release.json"
)

// EnvVar is the environment variable that holds a MultiArch, as JSON, in the pod that downloads it
// to a host (yurt-node stage).
const EnvVar = "YURTADM_RELEASE"

// Format is the version of MultiArch and Release.
const Format = 1

// ConfigFile is a small configuration file whose text is stored inline. Its mode is 0644.
type ConfigFile struct {
	Path string `json:"path"`
	Text string `json:"text"`
}

// MultiArch is a release for each architecture.
type MultiArch struct {
	Format   int                     `json:"format"`
	Files    map[string][]image.File `json:"files"`
	Settings []ConfigFile            `json:"settings,omitempty"`
}

// ForArch returns the release for one architecture. It has no files if that architecture is missing.
func (m MultiArch) ForArch(arch string) Release {
	return Release{Format: m.Format, Files: m.Files[arch], Settings: m.Settings}
}

// Release is the files of one host.
type Release struct {
	Format   int          `json:"format"`
	Files    []image.File `json:"files"`
	Settings []ConfigFile `json:"settings,omitempty"`
}

// ID depends only on what ends up on disk, so every version of yurtadm and yurt-node agrees on it.
func (r Release) ID() string {
	sum := sha256.New()
	for _, file := range r.Files {
		fmt.Fprintf(sum, "%q %o %s\n", file.Path, file.Mode, file.Digest)
	}
	for _, setting := range r.Settings {
		fmt.Fprintf(sum, "%q %q\n", setting.Path, setting.Text)
	}
	return fmt.Sprintf("%.6x", sum.Sum(nil))
}

// Dir returns the release's directory on a host.
func (r Release) Dir() string { return path.Join(Dir, "releases", r.ID()) }

// FilesInReleaseDir returns the files with their paths in the release's directory.
func (r Release) FilesInReleaseDir() []image.File {
	dir, files := r.Dir(), make([]image.File, len(r.Files))
	for i, file := range r.Files {
		file.Path = path.Join(dir, file.Path)
		files[i] = file
	}
	return files
}

// IsContainerRuntimeFile reports whether a path belongs to the container runtime. A host with its own container runtime
// gets no symlink at such a path.
func IsContainerRuntimeFile(file string) bool {
	switch path.Base(file) {
	case "containerd", "containerd-shim-runc-v2", "ctr", "runc":
		return true
	}
	return path.Dir(file) == "/etc/containerd/conf.d"
}

// Parse reads a MultiArch or a Release.
func Parse[T MultiArch | Release](data []byte) (parsed T, err error) {
	var header struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return parsed, fmt.Errorf("parse the release manifest: %w", err)
	}
	if header.Format != Format {
		return parsed, fmt.Errorf("the release manifest has format %d, but this program supports only format %d", header.Format, Format)
	}
	err = json.Unmarshal(data, &parsed)
	return parsed, err
}
