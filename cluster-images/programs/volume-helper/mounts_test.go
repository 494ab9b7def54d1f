package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVolumeNeedsTheFileSystemsThatContainIt(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, host(root).checkMounted("/mnt/data/pvc-1"), "without /etc/fstab")
	for _, dir := range []string{"etc", "mnt/data"} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	require.NoError(t, os.Symlink("/mnt/data", filepath.Join(root, "data")))
	require.NoError(t, os.WriteFile(filepath.Join(root, "etc/fstab"), []byte(
		"UUID=1 / ext4 defaults 0 1\n\n/swapfile none swap sw\n #/dev/sdd /old ext4\nLABEL=data\t/mnt/data/ ext4 nofail\r\n/dev/sdc /srv/absent xfs"), 0o644))

	for dir, mountPoint := range map[string]string{"/mnt/data/volumes": "/mnt/data/", "/data": "/mnt/data/", "/srv/absent": "/srv/absent"} {
		require.ErrorContains(t, host(root).checkMounted(dir+"/pvc-1"), mountPoint+" is in /etc/fstab but is not mounted")
	}
	for _, dir := range []string{"/mnt/database", "/mnt", "/old", "/var/lib/yurtadm-volumes"} {
		require.NoError(t, host(root).checkMounted(dir+"/pvc-1"))
	}
}
