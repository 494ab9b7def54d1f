package clusterfile

import (
	"path/filepath"
	"regexp"

	"github.com/yurtadm/yurtadm/pkg/internal/homedir"
)

var (
	// A stored Clusterfile may be read on another operating system, so both Unix and Windows absolute paths are
	// recognized.
	absolutePathPattern = regexp.MustCompile(`^([/\\]|[A-Za-z]:[/\\])`)
	archivePathPattern  = regexp.MustCompile(`^(~|\.\.?)[/\\]|\.(tar|tgz|tar\.gz|tar\.zst)$`)
)

// resolvePath makes path absolute without accessing the disk. If dir is empty, a relative path is unchanged.
func resolvePath(path, dir string) (string, error) {
	path, err := homedir.Expand(path)
	if err != nil || path == "" || dir == "" || absolutePathPattern.MatchString(path) {
		return path, err
	}
	return filepath.Join(dir, path), nil
}

// resolveImage resolves an archive's path, and returns names and references unchanged.
func resolveImage(image, dir string) (string, error) {
	if !archivePathPattern.MatchString(image) {
		return image, nil
	}
	return resolvePath(image, dir)
}

func resolveSSHConfigPath(path, dir string) (string, error) {
	if path == NoSSHConfig {
		return path, nil
	}
	return resolvePath(path, dir)
}

func resolveImageKey(key, dir string) (string, error) {
	if IsPEM(key) {
		return key, nil
	}
	return resolvePath(key, dir)
}
