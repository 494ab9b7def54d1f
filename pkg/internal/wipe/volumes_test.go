//go:build linux

package wipe

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/localvolume"
)

// The index is the directory that has an entry for each volume: the volume itself, or a symlink to it.
func TestVolumesAreFoundAndDeletedThroughTheIndex(t *testing.T) {
	const prefix = "pvc-01234567-0123-0123-0123-0123456789ab_shop_"
	index, disk := t.TempDir(), filepath.Join(t.TempDir(), "a disk")
	kept := []string{filepath.Join(index, "pvc-notes"), filepath.Join(disk, "photos")}
	for _, dir := range append([]string{filepath.Join(index, prefix+"a"), filepath.Join(disk, prefix+"b", "data")}, kept...) {
		require.NoError(t, os.MkdirAll(dir, 0o700))
	}
	for link, target := range map[string]string{"b": prefix + "b", "c": prefix + "c", "d": "photos"} {
		require.NoError(t, os.Symlink(filepath.Join(disk, target), filepath.Join(index, prefix+link)))
	}
	volumes := Volumes{host.Local(), index}
	found, err := volumes.List(t.Context())
	require.NoError(t, err)
	require.Equal(t, []Volume{
		{Claim: "shop/a", Dir: filepath.Join(index, prefix+"a")}, {Claim: "shop/b", Dir: filepath.Join(disk, prefix+"b")},
		{Claim: "shop/c", Dir: filepath.Join(disk, prefix+"c"), Missing: true},
	}, found)

	require.NoError(t, volumes.Delete(t.Context(), found[:2]))
	require.NoDirExists(t, found[1].Dir)
	remaining, err := volumes.List(t.Context())
	require.NoError(t, err)
	require.Equal(t, found[2:], remaining)
	for _, dir := range kept {
		require.DirExists(t, dir)
	}
}

func TestClusterfileCannotPutVolumesWhereAResetDeletes(t *testing.T) {
	// paths.sh lists the directories that a reset deletes as arguments of its shell function "lines".
	lists := regexp.MustCompile(`(?:cluster|runtime)_dirs=\$\(lines ([^)]*)\)`).FindAllStringSubmatch(pathsScript, -1)
	require.Len(t, lists, 2)
	for _, dir := range slices.DeleteFunc(strings.Fields(lists[0][1]+" "+lists[1][1]), func(word string) bool { return word == `\` }) {
		_, err := localvolume.ParseDir(dir + "/volumes")
		require.Error(t, err, dir)
	}
	_, err := localvolume.ParseDir(localvolume.DefaultDir)
	require.NoError(t, err)
}
