package hostsettings

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

type testHost struct {
	Host
	t *testing.T
}

func newTestHost(t *testing.T) testHost {
	h := testHost{Host{Root: t.TempDir()}, t}
	h.write(nodeconfig.SettingsFile, "")
	return h
}

func (h testHost) write(path, text string) {
	_, err := durable.Write(h.path(path), 0o640, []byte(text))
	require.NoError(h.t, err)
}

func (h testHost) read(path string) string {
	data, err := os.ReadFile(h.path(path))
	require.NoError(h.t, err)
	return string(data)
}

// switchTo only makes a release current, as an earlier version of yurt-node does, which applies no settings.
func (h testHost) switchTo(settings release.HostSettings, files map[string]string) {
	text, err := json.Marshal(settings)
	require.NoError(h.t, err)
	r := release.Release{Format: release.Format, Settings: []release.ConfigFile{{Path: release.HostSettingsFile, Text: string(text)}}}
	for path, content := range files {
		file := durable.NewFile(release.PlainFilesDir+path, 0o600, []byte(content))
		r.Files = append(r.Files, image.File{Path: file.Path, Mode: file.Mode, Size: file.Size, Digest: file.Digest, Blob: image.MemoryBlobs{}.Add("", nil)})
	}
	for path, content := range files {
		h.write(r.Dir()+release.PlainFilesDir+path, content)
	}
	require.NoError(h.t, durable.WriteJSON(h.path(r.Dir(), release.ManifestFile), r))
	require.NoError(h.t, atomicfile.Symlink(h.path(r.Dir()), h.path(release.CurrentLink)))
}

func (h testHost) apply() {
	require.Error(h.t, h.Check())
	require.NoError(h.t, h.Apply(h.t.Context()))
	require.NoError(h.t, h.Check())
}

func TestHostsOwnFilesReturnWhenTheImageDropsThem(t *testing.T) {
	// PlainFiles means that the release lists all plain files that the host should have, even if that is none.
	h, settings := newTestHost(t), release.HostSettings{PlainFiles: true}
	h.write("/etc/own.conf", "theirs")
	require.NoError(t, os.Symlink("nowhere", h.path("/etc/own.link")))
	for _, version := range []string{"1", "2"} {
		h.switchTo(settings, map[string]string{"/etc/own.conf": version, "/etc/own.link": version, "/etc/site/new.conf": version})
		h.apply()
		require.Equal(t, version+version+version, h.read("/etc/own.conf")+h.read("/etc/own.link")+h.read("/etc/site/new.conf"))
	}
	require.NoError(t, os.WriteFile(h.path("/etc/own.conf"), []byte("edited"), 0o600))
	h.apply()
	require.Equal(t, "2", h.read("/etc/own.conf"))

	h.switchTo(release.HostSettings{}, nil)
	require.NoError(t, h.Apply(t.Context()))
	require.Equal(t, "2", h.read("/etc/site/new.conf"), "a release that does not have the plain files must leave them")

	h.switchTo(settings, nil)
	h.apply()
	require.Equal(t, "theirs", h.read("/etc/own.conf"))
	info, err := os.Stat(h.path("/etc/own.conf"))
	require.NoError(t, err)
	require.EqualValues(t, 0o640, info.Mode())
	target, err := os.Readlink(h.path("/etc/own.link"))
	require.NoError(t, err)
	require.Equal(t, "nowhere", target)
	require.NoFileExists(t, h.path("/etc/site/new.conf"))
}

func TestServeAppliesEachReleaseOnceAndReportsFailures(t *testing.T) {
	h := newTestHost(t)
	restart := func() condition.Problem {
		s := &syncer{host: h.Host, log: nodetest.Log()}
		s.problem.Store(&condition.Problem{})
		s.sync(t.Context())
		return *s.problem.Load()
	}
	h.switchTo(release.HostSettings{PlainFiles: true, MTU: release.MTU{Default: 1300}, Registries: []release.Registry{{Name: "corp.example", CA: "corp"}}},
		map[string]string{"/etc/site.conf": "1"})
	require.NoError(t, os.Mkdir(h.path("/etc/site.conf"), 0o755))
	require.Contains(t, restart().Cause, "/etc/site.conf: it is a directory")
	require.Equal(t, "corp", h.read(release.RegistryConfigDir+"/corp.example/ca.crt"))
	require.JSONEq(t, `{"version": 1, "default": 1300}`, h.read(nodeconfig.PodNetworkStateDir+"/mtu.json"))

	require.NoError(t, os.Remove(h.path("/etc/site.conf")))
	require.NoError(t, os.Symlink("releases/earlier", h.path(release.LastGoodLink)))
	require.Zero(t, restart())
	require.NoFileExists(t, h.path("/etc/site.conf"), "the release is still on trial")
	require.NoError(t, os.Remove(h.path(release.LastGoodLink)))
	require.Zero(t, restart())
	require.NoError(t, h.Check())
	h.write("/etc/site.conf", "edited")
	require.Zero(t, restart())
	require.Equal(t, "edited", h.read("/etc/site.conf"))
}
