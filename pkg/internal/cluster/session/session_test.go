package session

import (
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func saveCluster(t *testing.T, home Home, name, caCertHash string) *clusterfile.Cluster {
	spec := &clusterfile.Cluster{Name: name, CACertHash: caCertHash, Hosts: []clusterfile.Host{{Address: "10.0.0.11", ControlPlane: true}}}
	spec.Default()
	s := New(home, spec, clusterfile.SSH{}, ui.NewProgress(io.Discard, ui.Options{}))
	s.StoredRecord, s.kubeconfig = &state.Record{Spec: spec}, clientcmdapi.NewConfig()
	require.NoError(t, s.SaveToHome())
	return spec
}

func hash(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }

func TestHomeDirectoryNeverGuessesOrOverwritesACluster(t *testing.T) {
	home := Home(t.TempDir())
	shops := saveCluster(t, home, "shops", hash("1"))
	only, err := home.Load("")
	require.NoError(t, err)
	require.Equal(t, hash("1"), only.CACertHash)

	saveCluster(t, home, "farms", hash("2"))
	_, err = home.Load("")
	require.ErrorContains(t, err, "several clusters: farms, shops")
	_, err = home.Load("../shops")
	require.ErrorContains(t, err, "--cluster must be one of: farms, shops")

	ours, sameName := state.ClusterID{CACertHash: hash("1")}, state.ClusterID{CACertHash: hash("3")}
	require.NoError(t, home.RemoveCluster(shops, sameName))
	require.FileExists(t, home.clusterfile("shops"))
	require.NoError(t, home.CheckNameAvailable(shops, sameName))
	shops.Hosts[0].Address = "10.9.9.9"
	require.ErrorContains(t, home.CheckNameAvailable(shops, sameName), "already have a cluster named shops")
	require.NoError(t, home.CheckNameAvailable(shops, ours))
	require.NoError(t, home.RemoveCluster(shops, ours))
	require.NoDirExists(t, home.dir("shops"))
}

func TestClusterSavedWithoutCAHashIsIdentifiedByKubeconfig(t *testing.T) {
	home := Home(t.TempDir())
	saveCluster(t, home, "shops", "")
	keys, err := pki.New()
	require.NoError(t, err)
	require.NoError(t, clientcmd.WriteToFile(*NewKubeconfig("shops", []string{"10.0.0.11:6443"}, keys.CA.Public, clientcmdapi.AuthInfo{}), home.kubeconfig("shops")))
	want, err := state.HashCACert(keys.CA.Public)
	require.NoError(t, err)
	spec, err := home.Load("shops")
	require.NoError(t, err)
	require.Equal(t, want, spec.CACertHash)
}

func TestSelectNodeIPPrefersConfiguredThenListedAddress(t *testing.T) {
	own, connectedIP := netip.MustParseAddr("192.168.0.1"), netip.MustParseAddr("172.16.0.1")
	h := &state.Host{Host: clusterfile.Host{Address: own.String()}, Observed: state.ObservedHost{Facts: &host.Facts{Addresses: []netip.Addr{connectedIP, own}}}}
	require.Equal(t, own, selectNodeIP(h, connectedIP))
	h.Address = "node1"
	require.Equal(t, connectedIP, selectNodeIP(h, connectedIP))
	h.Observed.Config = &nodeconfig.Config{Address: own}
	require.Equal(t, own, selectNodeIP(h, netip.IPv6Loopback()))
}

func TestLostLockCancelsContextAndFailsCommand(t *testing.T) {
	s := New("", nil, clusterfile.SSH{}, nil)
	ctx, err := s.Lock(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, s.CheckLock(ctx))
	_ = s.lock.markLost("cp1", &host.LockedError{Holder: "another run"})
	require.ErrorContains(t, s.CheckLock(ctx), "lost the cluster lock")
	require.ErrorContains(t, s.Close(ctx.Err()), "locked by another run")
}

func TestExportIncludesImageKeyAndNeverDisablesDeletionProtection(t *testing.T) {
	keys, err := pki.New()
	require.NoError(t, err)
	home := Home(t.TempDir())
	s := New(home, saveCluster(t, home, "shops", ""), clusterfile.SSH{}, nil)
	s.StoredRecord = &state.Record{Spec: s.LocalClusterfile, ImageKey: string(keys.ServiceAccount.Public)}
	s.LocalClusterfile.DeletionProtection, s.LocalClusterfile.Backup.Schedule, s.LocalClusterfile.Backup.Keep = new(false), "0 3 * * *", 9
	text, err := s.Export()
	require.NoError(t, err)
	exported, _, err := clusterfile.Parse("Clusterfile", text, "/elsewhere")
	require.NoError(t, err)
	key, err := ReadImageKey(exported.ImageKey)
	require.NoError(t, err)
	require.Equal(t, s.StoredRecord.ImageKey, string(key))
	require.Nil(t, exported.DeletionProtection)
	require.Equal(t, s.LocalClusterfile.Backup, exported.Backup)
}

// Legacy backups are the unencrypted ones that earlier versions of yurtadm left in the home directory.
func TestLegacyBackupsAreReportedOnceAndKept(t *testing.T) {
	home := Home(t.TempDir())
	require.Empty(t, home.LegacyBackupsToReport())
	backup := string(home) + "/backups/shops-before-0123456789ab.backup"
	require.NoError(t, writePrivateFile(backup, []byte("keys")))
	require.Equal(t, []string{backup}, home.LegacyBackupsToReport())
	require.Empty(t, home.LegacyBackupsToReport())
	require.FileExists(t, backup)
}

func TestClusterfileFromStdinIsIdentifiedByContent(t *testing.T) {
	id := func(name, image string) string {
		spec, _, err := clusterfile.Parse(name, []byte("apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nspec: {image: "+image+", hosts: [{ips: 10.0.0.1, roles: master}]}"), "/")
		require.NoError(t, err)
		s, err := NewForClusterfile("home", spec, ui.NewProgress(io.Discard, ui.Options{}))
		require.NoError(t, err)
		return s.ClusterfileID
	}
	require.Equal(t, id("/Clusterfile", "a"), id("/Clusterfile", "b"))
	require.Equal(t, id(clusterfile.StdinName, "a"), id(clusterfile.StdinName, "a"))
	require.NotEqual(t, id(clusterfile.StdinName, "a"), id(clusterfile.StdinName, "b"))
}
