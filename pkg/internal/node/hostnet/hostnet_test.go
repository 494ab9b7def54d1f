package hostnet

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
)

func TestOnlyEnabledNetworkManagersAreConfiguredAndEachIsReloadedOnce(t *testing.T) {
	const usersConfig = "interface eth0\nstatic ip_address=192.0.2.5/24"
	var reloads []string
	var failure error
	r := &reconciler{root: t.TempDir(), log: nodetest.Log(), needsReload: map[string]bool{}, run: func(_ context.Context, script string) error {
		reloads = append(reloads, script)
		return failure
	}}
	write := func(path, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(r.root+path), 0o755))
		require.NoError(t, os.WriteFile(r.root+path, []byte(text), 0o640))
	}
	read := func(path string) string {
		data, err := os.ReadFile(r.root + path)
		require.NoError(t, err)
		return string(data)
	}
	write("/etc/site/dhcpcd.conf", usersConfig)
	require.NoError(t, os.Symlink("site/dhcpcd.conf", r.root+"/etc/dhcpcd.conf"))

	require.NoError(t, errors.Join(r.reconcile(t.Context()), r.reconcile(t.Context())))
	require.Len(t, reloads, 2)
	require.Contains(t, read(systemdFile+".network"), "Unmanaged=yes")
	require.Contains(t, read(systemdFile+".link"), "MACAddressPolicy=none")
	require.Equal(t, usersConfig, read("/etc/dhcpcd.conf"))
	require.NoDirExists(t, r.root+"/etc/connman")

	write("/etc/systemd/system/multi-user.target.wants/dhcpcd.service", "")
	reloads, failure = nil, errors.New("dhcpcd is busy")
	require.EqualError(t, r.reconcile(t.Context()), "/etc/dhcpcd.conf: dhcpcd is busy")
	failure = nil
	require.NoError(t, errors.Join(r.reconcile(t.Context()), r.reconcile(t.Context())))
	require.Len(t, reloads, 2, "one failure and one success")
	require.Equal(t, blockBegin+"denyinterfaces yurt0 yurt-vxlan "+podVeths+"\n"+blockEnd+usersConfig, read("/etc/site/dhcpcd.conf"))
	info, err := os.Stat(r.root + "/etc/dhcpcd.conf")
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o640), info.Mode())
}

func TestConnManKeepsTheUsersBlacklistOrItsDefault(t *testing.T) {
	const defaults = "vmnet,vboxnet,virbr,ifb,ve-,vb-,ham,yurt0,yurt-vxlan,veth"
	for current, want := range map[string]string{
		"": defaults,
		"[General]\n# NetworkInterfaceBlacklist = x":               defaults,
		"[General]\nNetworkInterfaceBlacklist = veth, can\r\n":     "veth,can,yurt0,yurt-vxlan",
		editConnMan("") + "NetworkInterfaceBlacklist=addedLater\n": "addedLater,yurt0,yurt-vxlan,veth",
	} {
		edited := editConnMan(current)
		require.Contains(t, edited, "\n"+blockBegin+"[General]\nNetworkInterfaceBlacklist="+want+"\n"+blockEnd)
		require.Contains(t, withoutBlock(edited), withoutBlock(current))
		require.Equal(t, edited, editConnMan(edited))
	}
}

func TestNoLineOfTheUserIsLostAfterAMarkerWasDeleted(t *testing.T) {
	for _, current := range []string{blockBegin + "hostname\n", "hostname\n" + blockEnd} {
		for _, edit := range []func(string) string{editDhcpcd, editConnMan} {
			edited := edit(current)
			require.Contains(t, edited, current)
			require.Equal(t, edited, edit(edited))
		}
	}
}

func TestVethPatternMatchesOnlyGeneratedNames(t *testing.T) {
	for name, want := range map[string]bool{"veth0a1b2c3d": true, "veth0": false, "veth-private": false} {
		matched, err := filepath.Match(podVeths, name)
		require.NoError(t, err)
		require.Equal(t, want, matched, name)
	}
}

func TestLocalhostGetsAnIPv4Address(t *testing.T) {
	const added = "127.0.0.1 localhost # yurtadm\n"
	for current, want := range map[string]string{
		"":                            added,
		"::1 localhost":               "\n" + added,
		"#127.0.0.1 localhost\n":      added,
		"127.0.0.1 box # localhost\n": added,
		"127.0.0.1\tbox LocalHost":    "",
		added:                         "",
	} {
		require.Equal(t, current+want, editHosts(current))
	}
}
