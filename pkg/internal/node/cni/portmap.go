package cni

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

const (
	// NetworkName is the name of the pod network in its CNI configuration.
	NetworkName = "yurtadm"
	// portmapWrapper runs portmap with nftDir at the end of PATH. portmap has no setting for the path of
	// iptables or nft, and prefers iptables. So it uses our nft only if the host has neither.
	portmapWrapper = "yurt-portmap"
	// nftDir holds our copy of nft. It is in the plugins' directory, which cannot be mounted noexec.
	nftDir = "yurt-nft"

	portmapScript = `#!/bin/sh
PATH=$PATH:${0%/*}/` + nftDir + ` exec "${0%/*}/portmap"
`
	// nftScript uses nft's own loader and libraries, because the host's may be missing or too old.
	nftScript = `#!/bin/sh
lib=${0%/*}/lib
exec "$lib"/ld-linux*.so.* --library-path "$lib" "$lib/nft" "$@"
`
)

// listNFTFiles returns nft, its loader and its libraries, as scripts/pack-nft.sh arranges them below root. It
// returns nothing for an image that was built without them.
func listNFTFiles(root string) []string {
	// In a distribution's root, lib is a symbolic link or does not have this library.
	dir, dirErr := os.Lstat(filepath.Join(root, "lib"))
	if _, err := os.Stat(filepath.Join(root, "lib/libnftables.so.1")); err != nil || dirErr != nil || !dir.IsDir() {
		return nil
	}
	libraries, _ := filepath.Glob(filepath.Join(root, "lib*/*.so*")) // The pattern is valid.
	return slices.Concat(libraries, []string{filepath.Join(root, "usr/sbin/nft")})
}

// ensurePortmapAndNFTWrappers must be called after the binaries are installed, because the scripts run them.
func (in Installer) ensurePortmapAndNFTWrappers(hasNFT bool) error {
	if hasNFT {
		if _, err := durable.Write(filepath.Join(in.BinDir, nftDir, "nft"), 0o755, []byte(nftScript)); err != nil {
			return err
		}
	}
	_, err := durable.Write(filepath.Join(in.BinDir, portmapWrapper), 0o755, []byte(portmapScript))
	return err
}
