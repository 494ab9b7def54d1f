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
	"github.com/yurtadm/yurtadm/pkg/internal/node/removed"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// savedLists is a control plane's files, by path.
type savedLists struct {
	host.Host
	files map[string]RevokedCopy
}

func (l savedLists) Run(ctx context.Context, cmd host.Command) error {
	script, path := cmd.Args[2], cmd.Args[4]
	saved, exists := l.files[path]
	switch {
	case strings.HasPrefix(script, "rm "):
		delete(l.files, path)
	case exists && strings.HasSuffix(script, `[ ! -e "$1" ]`):
		cmd.Args[4] = "/" // This machine answers for a file that exists.
		return host.Local().Run(ctx, cmd)
	case exists:
		data, err := removed.Marshal(saved.Nodes)
		fmt.Fprintf(cmd.Stdout, "%d\n%s", saved.Modified.Unix(), data)
		return err
	}
	return nil
}

func planeWith(files map[string]RevokedCopy) *session.Host {
	return &session.Host{Conn: savedLists{files: files}}
}

// revokedAPI has only the list of revoked nodes.
type revokedAPI struct {
	client.Client
	list    nodeconfig.Removed
	updated func()
}

func (*revokedAPI) Create(context.Context, client.Object, ...client.CreateOption) error { return nil }

func (a *revokedAPI) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	into.(*corev1.ConfigMap).Data = a.list
	return nil
}

func (a *revokedAPI) Update(_ context.Context, from client.Object, _ ...client.UpdateOption) error {
	a.list = from.(*corev1.ConfigMap).Data
	a.updated()
	return nil
}

func TestARestoredListHasEveryRevokedNodeOfEveryCopy(t *testing.T) {
	merged, err := ReadRevokedCopies(t.Context(), []*session.Host{
		planeWith(map[string]RevokedCopy{
			removed.SavedFile:   {time.Unix(30, 0), nodeconfig.Removed{"later": "", "replaced": "first", "renewed": "b c", "stolen": ""}},
			removed.RestoreFile: {time.Unix(20, 0), nodeconfig.Removed{"replaced": "second", "renewed": "a b", "stolen": "id"}},
		}),
		planeWith(map[string]RevokedCopy{removed.SavedFile: {time.Unix(25, 0), nodeconfig.Removed{"moved": "new"}}}),
		planeWith(map[string]RevokedCopy{removed.SavedFile: {time.Unix(10, 0), nodeconfig.Removed{"moved": "old", "earlier": ""}}}),
	})
	require.NoError(t, err)
	require.Equal(t, RevokedCopy{time.Unix(20, 0), nodeconfig.Removed{
		"later": "", "replaced": "second", "renewed": "a b c", "stolen": "", "moved": "new", "earlier": "",
	}}, merged)
	_, err = parseRevokedCopy([]byte("20\n{"))
	require.Error(t, err)
}

func TestABackupsListTakesLaterRemovalsAndRenewals(t *testing.T) {
	survivor := RevokedCopy{time.Unix(20, 0), nodeconfig.Removed{"stolen": "", "stolen again": "", "renewed": "a b", "replaced": "id"}}
	mergedWithBackupOf := func(second int64) nodeconfig.Removed {
		list := nodeconfig.Removed{"stolen again": "id", "renewed": "a", "replaced": "", "earlier": ""}
		survivor.MergeInto(list, time.Unix(second, 0))
		return list
	}
	want := nodeconfig.Removed{"stolen": "", "stolen again": "", "renewed": "a b", "replaced": "id", "earlier": ""}
	require.Equal(t, want, mergedWithBackupOf(10))

	// A host that was down since before the backup lets nobody back in, and neither does a wrong clock.
	want["replaced"] = ""
	require.Equal(t, want, mergedWithBackupOf(30))
}

func TestTheListOfAnInterruptedRestoreIsRemovedOnlyOnceItIsMergedAndRead(t *testing.T) {
	files := map[string]RevokedCopy{
		removed.SavedFile:   {Nodes: nodeconfig.Removed{"later": ""}},
		removed.RestoreFile: {Nodes: nodeconfig.Removed{"stolen": "", "later": "id"}},
	}
	api, plane := &revokedAPI{list: nodeconfig.Removed{"later": ""}}, planeWith(files)
	s := &session.Session{API: &kube.Client{Client: api}, Out: ui.NewProgress(io.Discard, ui.Options{})}
	api.updated = func() { files[removed.SavedFile] = RevokedCopy{Nodes: api.list} }
	require.ErrorContains(t, followsAPI(t.Context(), s, plane), "stolen")

	require.NoError(t, steps.Do(t.Context(), s, MergeRestoreFiles(s, []*session.Host{plane})))
	require.Equal(t, nodeconfig.Removed{"stolen": "", "later": ""}, api.list)
	require.NotContains(t, files, removed.RestoreFile)
}
