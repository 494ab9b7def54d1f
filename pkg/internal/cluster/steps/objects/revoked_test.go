package objects

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// fakeHost is a control plane that has only saved lists of revoked nodes, by path. Such a list maps a node's name to
// the IDs of the credentials that are still accepted for it, separated by spaces: "" rejects all.
type fakeHost struct {
	host.Host
	files map[string]RevokedNodesCopy
}

func (l fakeHost) Run(ctx context.Context, cmd host.Command) error {
	script, path := cmd.Args[2], cmd.Args[4]
	saved, exists := l.files[path]
	switch {
	case strings.HasPrefix(script, "rm "):
		delete(l.files, path)
	case exists && strings.HasSuffix(script, `[ ! -e "$1" ]`):
		cmd.Args[4] = "/" // Run the check locally, on a path that exists.
		return host.Local().Run(ctx, cmd)
	case exists:
		data, err := revocation.Marshal(saved.Nodes)
		fmt.Fprintf(cmd.Stdout, "%d\n%s", saved.Modified.Unix(), data)
		return err
	}
	return nil
}

func controlPlaneWith(files map[string]RevokedNodesCopy) *session.Host {
	return &session.Host{Conn: fakeHost{files: files}}
}

// fakeAPI has only the list of revoked nodes.
type fakeAPI struct {
	client.Client
	list    nodeconfig.RevokedNodes
	updated func()
}

func (*fakeAPI) Create(context.Context, client.Object, ...client.CreateOption) error { return nil }

func (a *fakeAPI) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	into.(*corev1.ConfigMap).Data = a.list
	return nil
}

func (a *fakeAPI) Update(_ context.Context, from client.Object, _ ...client.UpdateOption) error {
	a.list = from.(*corev1.ConfigMap).Data
	a.updated()
	return nil
}

func TestRestoredListHasRevokedNodesOfAllCopies(t *testing.T) {
	merged, err := ReadRevokedCopies(t.Context(), []*session.Host{
		controlPlaneWith(map[string]RevokedNodesCopy{
			revocation.SavedFile:      {time.Unix(30, 0), nodeconfig.RevokedNodes{"later": "", "replaced": "first", "renewed": "b c", "stolen": ""}},
			revocation.PreRestoreFile: {time.Unix(20, 0), nodeconfig.RevokedNodes{"replaced": "second", "renewed": "a b", "stolen": "id"}},
		}),
		controlPlaneWith(map[string]RevokedNodesCopy{revocation.SavedFile: {time.Unix(25, 0), nodeconfig.RevokedNodes{"moved": "new"}}}),
		controlPlaneWith(map[string]RevokedNodesCopy{revocation.SavedFile: {time.Unix(10, 0), nodeconfig.RevokedNodes{"moved": "old", "earlier": ""}}}),
	})
	require.NoError(t, err)
	require.Equal(t, RevokedNodesCopy{time.Unix(20, 0), nodeconfig.RevokedNodes{
		"later": "", "replaced": "second", "renewed": "a b c", "stolen": "", "moved": "new", "earlier": "",
	}}, merged)
	_, err = parseRevokedCopy([]byte("20\n{"))
	require.Error(t, err)
}

func TestBackupListGetsLaterRevocationsAndRenewals(t *testing.T) {
	hostCopy := RevokedNodesCopy{time.Unix(20, 0), nodeconfig.RevokedNodes{"stolen": "", "stolen again": "", "renewed": "a b", "replaced": "id"}}
	mergedWithBackupOf := func(second int64) nodeconfig.RevokedNodes {
		list := nodeconfig.RevokedNodes{"stolen again": "id", "renewed": "a", "replaced": "", "earlier": ""}
		hostCopy.MergeInto(list, time.Unix(second, 0))
		return list
	}
	want := nodeconfig.RevokedNodes{"stolen": "", "stolen again": "", "renewed": "a b", "replaced": "id", "earlier": ""}
	require.Equal(t, want, mergedWithBackupOf(10))

	// Neither a host that has been down since before the backup nor a wrong clock undoes a revocation.
	want["replaced"] = ""
	require.Equal(t, want, mergedWithBackupOf(30))
}

func TestRestoreFileIsRemovedOnlyAfterItIsMergedAndSynced(t *testing.T) {
	files := map[string]RevokedNodesCopy{
		revocation.SavedFile:      {Nodes: nodeconfig.RevokedNodes{"later": ""}},
		revocation.PreRestoreFile: {Nodes: nodeconfig.RevokedNodes{"stolen": "", "later": "id"}},
	}
	api, controlPlane := &fakeAPI{list: nodeconfig.RevokedNodes{"later": ""}}, controlPlaneWith(files)
	s := &session.Session{API: &kube.Client{Client: api}, Out: ui.NewProgress(io.Discard, ui.Options{})}
	api.updated = func() { files[revocation.SavedFile] = RevokedNodesCopy{Nodes: api.list} }
	require.ErrorContains(t, checkRevokedNodesSynced(t.Context(), s, controlPlane), "stolen")

	require.NoError(t, steps.Do(t.Context(), s, MergePreRestoreFiles(s, []*session.Host{controlPlane})))
	require.Equal(t, nodeconfig.RevokedNodes{"stolen": "", "later": ""}, api.list)
	require.NotContains(t, files, revocation.PreRestoreFile)
}
