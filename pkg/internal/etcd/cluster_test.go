//go:build e2e

package etcd

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	certutil "k8s.io/client-go/util/cert"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// testControlPlane is a control plane whose etcd listens on free ports, with its certificates in a temporary directory.
type testControlPlane struct {
	host.Host
	Member
	// programs, keys and data are the directories of etcd's binaries, certificates and database.
	programs, keys, data, address string
}

func (p *testControlPlane) Run(ctx context.Context, cmd host.Command) error {
	cmd.Args = slices.Clone(cmd.Args)
	for i, arg := range cmd.Args {
		cmd.Args[i] = strings.Replace(arg, pki.Dir+"/etcd", p.keys, 1)
	}
	return p.Host.Run(ctx, cmd)
}

func (p *testControlPlane) Dial(ctx context.Context, _ string) (net.Conn, error) {
	return p.Host.Dial(ctx, p.address)
}

func newControlPlanes(t *testing.T, count int) (controlPlanes []*testControlPlane) {
	t.Helper()
	programs, err := exec.CommandContext(t.Context(), "../../../scripts/build-upstream.sh", "etcd-3.6").Output()
	require.NoError(t, err)
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	keys := t.TempDir()
	for name, data := range map[string][]byte{"ca.crt": cert, "healthcheck-client.crt": cert, "healthcheck-client.key": key} {
		require.NoError(t, os.WriteFile(filepath.Join(keys, name), data, 0o600))
	}
	var addresses []string
	for range 2 * count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	for i := range count {
		controlPlanes = append(controlPlanes, &testControlPlane{
			Host: host.Local(), Member: Member{Name: fmt.Sprint("cp", i), PeerURLs: []string{"http://" + addresses[count+i]}},
			programs: strings.TrimSpace(string(programs)), keys: keys, data: t.TempDir(), address: addresses[i],
		})
	}
	return controlPlanes
}

func (p *testControlPlane) start(t *testing.T, initialCluster, state string, flags ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), p.programs+"/etcd", "--name", p.Name, "--data-dir", p.data, "--unsafe-no-fsync",
		"--listen-client-urls", "https://"+p.address, "--advertise-client-urls", "https://"+p.address,
		"--cert-file", p.keys+"/healthcheck-client.crt", "--key-file", p.keys+"/healthcheck-client.key",
		"--listen-peer-urls", p.PeerURLs[0], "--initial-advertise-peer-urls", p.PeerURLs[0],
		"--initial-cluster", initialCluster, "--initial-cluster-state", state)
	cmd.Args = append(cmd.Args, flags...)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
}

func (p *testControlPlane) client(t *testing.T) *clientv3.Client {
	t.Helper()
	client, err := connect(t.Context(), p)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func awaitHealthy(t *testing.T, controlPlanes ...*testControlPlane) (health Health) {
	t.Helper()
	require.NoError(t, await.Until(t.Context(), "healthy members", time.Minute, func(ctx context.Context) error {
		statuses := make([]*MemberStatus, len(controlPlanes))
		for i, p := range controlPlanes {
			statuses[i], _ = GetStatus(ctx, p)
		}
		if health = HealthOf(statuses...); len(health.HealthyIDs) < len(controlPlanes) {
			return fmt.Errorf("%+v", health)
		}
		return nil
	}))
	return health
}

func TestClusterMovesToAnotherHostAndIsRestoredOnThree(t *testing.T) {
	ctx, controlPlanes := t.Context(), newControlPlanes(t, 5)
	first, second, fresh := controlPlanes[0], controlPlanes[1], controlPlanes[2:]
	first.start(t, InitialCluster([]Member{first.Member}), "new")
	firstMember := awaitHealthy(t, first).Members[0]
	written, err := first.client(t).Put(ctx, "key", "open")
	require.NoError(t, err)

	learner, initialCluster, err := AddLearner(ctx, first, second.Name, second.PeerURLs[0])
	require.NoError(t, err)
	again, _, err := AddLearner(ctx, first, second.Name, second.PeerURLs[0])
	require.NoError(t, err)
	require.Equal(t, learner, again)
	_, _, err = AddLearner(ctx, first, fresh[0].Name, fresh[0].PeerURLs[0])
	require.ErrorContains(t, err, second.PeerURLs[0]+"] is still joining")
	second.start(t, initialCluster, "existing")
	for range 2 {
		require.NoError(t, Promote(ctx, first, learner))
	}

	health := awaitHealthy(t, first, second)
	require.NoError(t, health.CheckRemove(firstMember.ID))
	require.NoError(t, TransferLeadership(ctx, first, health))
	memberStatus, err := GetStatus(ctx, first)
	require.NoError(t, err)
	require.Equal(t, learner.ID, memberStatus.LeaderID)
	for range 2 {
		require.NoError(t, Remove(ctx, second, firstMember))
	}
	require.Equal(t, []Member{{ID: learner.ID, Name: second.Name, PeerURLs: second.PeerURLs}}, awaitHealthy(t, second).Members)

	snapshot, err := os.Create(filepath.Join(t.TempDir(), "etcd.db"))
	require.NoError(t, err)
	require.NoError(t, Snapshot(ctx, second, snapshot))
	require.NoError(t, snapshot.Close())
	const snapshotAge = time.Hour
	restore := NewRestore([]Member{fresh[0].Member, fresh[1].Member, fresh[2].Member}, snapshotAge)
	for _, p := range fresh {
		require.NoError(t, p.Run(ctx, host.Cmd(append([]string{p.programs + "/etcdutl"}, restore.Args(p.Member, snapshot.Name(), p.data)...)...)))
		// The data directory determines the members, regardless of kubeadm's flags.
		p.start(t, InitialCluster([]Member{p.Member}), "new")
	}
	require.Len(t, awaitHealthy(t, fresh...).Members, 3)
	client := fresh[2].client(t)
	read, err := client.Get(ctx, "key")
	require.NoError(t, err)
	require.Equal(t, "open", string(read.Kvs[0].Value))
	watched := <-client.Watch(ctx, "key", clientv3.WithRev(written.Header.Revision+1000))
	require.ErrorIs(t, watched.Err(), rpctypes.ErrCompacted)
}

func TestMemberGetsNewPeerURLAndReportsDatabaseSize(t *testing.T) {
	controlPlanes := newControlPlanes(t, 2)
	only, moved := controlPlanes[0], controlPlanes[1].PeerURLs
	only.start(t, InitialCluster([]Member{only.Member}), "new")
	member := awaitHealthy(t, only).Members[0]
	for range 2 {
		require.NoError(t, UpdatePeerURL(t.Context(), only, member, moved[0]))
	}
	memberStatus, err := GetStatus(t.Context(), only)
	require.NoError(t, err)
	require.Equal(t, []Member{{ID: member.ID, Name: member.Name, PeerURLs: moved}}, memberStatus.Members)
	require.Positive(t, memberStatus.Database.Size)
	require.EqualValues(t, defaultQuota, memberStatus.Database.Quota)
}

func TestClusterAtQuotaHasQuorumAndIsRepaired(t *testing.T) {
	ctx, controlPlanes := t.Context(), newControlPlanes(t, 3)
	for _, p := range controlPlanes {
		p.start(t, InitialCluster([]Member{controlPlanes[0].Member, controlPlanes[1].Member, controlPlanes[2].Member}), "new", "--"+QuotaFlag+"=4194304")
	}
	awaitHealthy(t, controlPlanes...)
	unlock, err := TryLock(ctx, controlPlanes[0])
	require.NoError(t, err)
	_, err = TryLock(ctx, controlPlanes[1])
	require.ErrorIs(t, err, ErrLocked)
	unlock()
	unlock, err = TryLock(ctx, controlPlanes[1])
	require.NoError(t, err)
	unlock()

	client, value := controlPlanes[0].client(t), strings.Repeat("x", 256<<10)
	for err == nil {
		_, err = client.Put(ctx, "key", value)
	}
	require.ErrorIs(t, err, rpctypes.ErrNoSpace)
	health := awaitHealthy(t, controlPlanes...)
	require.True(t, health.NoSpace)
	require.NoError(t, health.CheckQuorum())
	require.NoError(t, Snapshot(ctx, controlPlanes[1], io.Discard))

	for _, p := range controlPlanes {
		require.NoError(t, Compact(ctx, p))
		require.NoError(t, Defragment(ctx, p, awaitHealthy(t, controlPlanes...)))
		memberStatus, err := GetStatus(ctx, p)
		require.NoError(t, err)
		require.Less(t, memberStatus.Database.Size, int64(1<<20))
	}
	require.NoError(t, DisarmNoSpaceAlarm(ctx, controlPlanes[0]))
	kept, err := client.Put(ctx, "key", "open", clientv3.WithPrevKV())
	require.NoError(t, err)
	require.Equal(t, value, string(kept.PrevKv.Value))
}
