// Package localvolume has the names and the layout on a host of the volumes of the StorageClass local.
package localvolume

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

const (
	// Class is the name of the StorageClass.
	Class = "local"
	// Provisioner differs from upstream's default name, so that a user's own local-path-provisioner can run too.
	Provisioner = "yurtadm.io/local-path"
	// DefaultDir has an entry for every volume of a host: its directory, or a symlink to it. So a reset finds all
	// volumes without the API server, wherever the Clusterfile has put them.
	DefaultDir = "/var/lib/yurtadm-volumes"

	maxDirLength = 255
)

var (
	dirPattern = regexp.MustCompile(`^/[A-Za-z0-9._/-]*$`)
	// namePattern matches the provisioner's name of a volume's directory: VOLUME_NAMESPACE_CLAIM.
	namePattern = regexp.MustCompile(`^pvc-[0-9a-f-]{36}_([a-z0-9-]+)_([a-z0-9.-]+)$`)
)

// ClaimOf returns NAMESPACE/NAME of the claim that a directory was created for, or "" if it is not a volume.
func ClaimOf(dir string) string {
	match := namePattern.FindStringSubmatch(path.Base(dir))
	if match == nil {
		return ""
	}
	return match[1] + "/" + match[2]
}

// ReservedDirs returns the directories that a reset or a reboot empties, or that belong to the system.
func ReservedDirs() []string {
	return []string{
		"/dev", "/etc", "/proc", "/run", "/sys", "/tmp", "/usr", "/var/run", "/opt/cni", "/opt/containerd", "/opt/yurtadm",
		"/var/lib/cni", "/var/lib/containerd", "/var/lib/etcd", "/var/lib/kubelet", "/var/lib/yurtadm", "/var/lib/yurtadm-plain-files",
		"/var/lib/yurthub", "/var/log/containers", "/var/log/pods", "/var/log/yurtadm-audit",
	}
}

// ParseDir returns the clean path of a directory that can hold volumes. Its error follows the name of the setting.
func ParseDir(text string) (string, error) {
	const example = "use a directory such as /mnt/data/volumes"
	if len(text) > maxDirLength {
		return "", fmt.Errorf("is longer than %d characters: %s", maxDirLength, example)
	}
	if !dirPattern.MatchString(text) {
		return "", fmt.Errorf("%q is not an absolute path of letters, digits and the characters . _ -: %s", text, example)
	}
	dir := path.Clean(text)
	for _, reserved := range ReservedDirs() {
		switch {
		case strings.HasPrefix(dir+"/", reserved+"/"):
			return "", fmt.Errorf("%q is in %s, where a reset, a reboot or the system may delete data: %s", text, reserved, example)
		case dir == "/" || strings.HasPrefix(reserved, dir+"/"):
			return "", fmt.Errorf("%q contains %s: %s", text, reserved, example)
		}
	}
	return dir, nil
}
