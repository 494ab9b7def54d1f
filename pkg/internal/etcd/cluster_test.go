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

// plane is a control plane whose etcd listens on free ports, with its certificates in a scratch folder.
type plane struct {
	host.Host
	Member
	programs, keys, data, address string
}

func (p *plane) Run(ctx context.Context, cmd host.Command) error {
	cmd.Args = slices.Clone(cmd.Args)
	for i, arg := range cmd.Args {
		cmd.Args[i] = strings.Replace(arg, pki.Dir+"/etcd", p.keys, 1)
	}
	return p.Host.Run(ctx, cmd)
}

func (p *plane) Dial(ctx context.Context, _ string) (net.Conn, error) {
	return p.Host.Dial(ctx, p.address)
}

func newPlanes(t *testing.T, count int) (planes []*plane) {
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
		planes = append(planes, &plane{
			Host: host.Local(), Member: Member{Name: fmt.Sprint("cp", i), PeerURLs: []string{"http://" + addresses[count+i]}},
			programs: strings.TrimSpace(string(programs)), keys: keys, data: t.TempDir(), address: addresses[i],
		})
	}
	return planes
}

func (p *plane) start(t *testing.T, initialCluster, state string, flags ...string) {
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

func (p *plane) client(t *testing.T) *clientv3.Client {
	t.Helper()
	client, err := connect(t.Context(), p)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func awaitHealthy(t *testing.T, planes ...*plane) (health Health) {
	t.Helper()
	require.NoError(t, await.Until(t.Context(), "healthy members", time.Minute, func(ctx context.Context) error {
		views := make([]*View, len(planes))
		for i, p := range planes {
			views[i], _ = Ask(ctx, p)
		}
		if health = HealthOf(views...); len(health.Healthy) < len(planes) {
			return fmt.Errorf("%+v", health)
		}
		return nil
	}))
	return health
}

func TestAClusterMovesToAnotherHostAndIsRestoredOnThree(t *testing.T) {
	ctx, planes := t.Context(), newPlanes(t, 5)
	first, second, fresh := planes[0], planes[1], planes[2:]
	first.start(t, InitialCluster([]Member{first.Member}), "new")
	founder := awaitHealthy(t, first).Members[0]
	written, err := first.client(t).Put(ctx, "till", "open")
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
	require.NoError(t, health.CheckRemove(founder.ID))
	require.NoError(t, StepDown(ctx, first, health))
	view, err := Ask(ctx, first)
	require.NoError(t, err)
	require.Equal(t, learner.ID, view.Leader)
	for range 2 {
		require.NoError(t, Remove(ctx, second, founder))
	}
	require.Equal(t, []Member{{ID: learner.ID, Name: second.Name, PeerURLs: second.PeerURLs}}, awaitHealthy(t, second).Members)

	snapshot, err := os.Create(filepath.Join(t.TempDir(), "etcd.db"))
	require.NoError(t, err)
	require.NoError(t, Snapshot(ctx, second, snapshot))
	require.NoError(t, snapshot.Close())
	restore := NewRestore([]Member{fresh[0].Member, fresh[1].Member, fresh[2].Member}, time.Hour)
	for _, p := range fresh {
		require.NoError(t, p.Run(ctx, host.Cmd(append([]string{p.programs + "/etcdutl"}, restore.Args(p.Member, snapshot.Name(), p.data)...)...)))
		// The data folder says who the members are, whatever kubeadm's flags do.
		p.start(t, InitialCluster([]Member{p.Member}), "new")
	}
	require.Len(t, awaitHealthy(t, fresh...).Members, 3)
	client := fresh[2].client(t)
	read, err := client.Get(ctx, "till")
	require.NoError(t, err)
	require.Equal(t, "open", string(read.Kvs[0].Value))
	watched := <-client.Watch(ctx, "till", clientv3.WithRev(written.Header.Revision+1000))
	require.ErrorIs(t, watched.Err(), rpctypes.ErrCompacted)
}

func TestAMemberGetsANewPeerURLAndReportsItsDatabase(t *testing.T) {
	planes := newPlanes(t, 2)
	only, moved := planes[0], planes[1].PeerURLs
	only.start(t, InitialCluster([]Member{only.Member}), "new")
	member := awaitHealthy(t, only).Members[0]
	for range 2 {
		require.NoError(t, UpdatePeerURL(t.Context(), only, member, moved[0]))
	}
	view, err := Ask(t.Context(), only)
	require.NoError(t, err)
	require.Equal(t, []Member{{ID: member.ID, Name: member.Name, PeerURLs: moved}}, view.Members)
	require.Positive(t, view.Database.Size)
	require.EqualValues(t, defaultQuota, view.Database.Quota)
}

func TestAClusterAtItsQuotaHasQuorumAndIsRepaired(t *testing.T) {
	ctx, planes := t.Context(), newPlanes(t, 3)
	for _, p := range planes {
		p.start(t, InitialCluster([]Member{planes[0].Member, planes[1].Member, planes[2].Member}), "new", "--"+QuotaFlag+"=4194304")
	}
	awaitHealthy(t, planes...)
	unlock, err := TryLock(ctx, planes[0])
	require.NoError(t, err)
	_, err = TryLock(ctx, planes[1])
	require.ErrorIs(t, err, ErrLocked)
	unlock()
	unlock, err = TryLock(ctx, planes[1])
	require.NoError(t, err)
	unlock()

	client, value := planes[0].client(t), strings.Repeat("x", 256<<10)
	for err == nil {
		_, err = client.Put(ctx, "till", value)
	}
	require.ErrorIs(t, err, rpctypes.ErrNoSpace)
	health := awaitHealthy(t, planes...)
	require.True(t, health.NoSpace)
	require.NoError(t, health.CheckQuorum())
	require.NoError(t, Snapshot(ctx, planes[1], io.Discard))

	for _, p := range planes {
		require.NoError(t, Compact(ctx, p))
		require.NoError(t, Defragment(ctx, p, awaitHealthy(t, planes...)))
		view, err := Ask(ctx, p)
		require.NoError(t, err)
		require.Less(t, view.Database.Size, int64(1<<20))
	}
	require.NoError(t, Disarm(ctx, planes[0]))
	kept, err := client.Put(ctx, "till", "open", clientv3.WithPrevKV())
	require.NoError(t, err)
	require.Equal(t, value, string(kept.PrevKv.Value))
}
