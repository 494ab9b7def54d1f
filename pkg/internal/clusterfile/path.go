package clusterfile

import (
	"path/filepath"
	"regexp"

	"github.com/yurtadm/yurtadm/pkg/internal/homedir"
)

var (
	// A stored Clusterfile is read on other systems than the one that wrote it, so the absolute paths
	// of every system count.
	absolute = regexp.MustCompile(`^([/\\]|[A-Za-z]:[/\\])`)
	archive  = regexp.MustCompile(`^(~|\.\.?)[/\\]|\.(tar|tgz|tar\.gz|tar\.zst)$`)
)

// resolvePath makes path absolute without looking at the disk. With no dir, a relative path stays.
func resolvePath(path, dir string) (string, error) {
	path, err := homedir.Expand(path)
	if err != nil || path == "" || dir == "" || absolute.MatchString(path) {
		return path, err
	}
	return filepath.Join(dir, path), nil
}

// resolveImage resolves an archive's path, and leaves names and references alone.
func resolveImage(image, dir string) (string, error) {
	if !archive.MatchString(image) {
		return image, nil
	}
	return resolvePath(image, dir)
}

func resolveConfig(path, dir string) (string, error) {
	if path == NoConfig {
		return path, nil
	}
	return resolvePath(path, dir)
}

func resolveKey(key, dir string) (string, error) {
	if IsPEM(key) {
		return key, nil
	}
	return resolvePath(key, dir)
}
