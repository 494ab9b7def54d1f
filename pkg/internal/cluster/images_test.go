package cluster

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/scrub"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// storeHost is this machine, with the image store in another directory.
type storeHost struct {
	host.Host
	dir string
	// old simulates a yurt-node that has no check-store command.
	old bool
}

func (h *storeHost) mapPath(path string) string {
	return strings.Replace(path, nodeconfig.StoreDir, h.dir, 1)
}

func (h *storeHost) Run(ctx context.Context, cmd host.Command) error {
	if cmd.Args[0] != nodeconfig.YurtNodePath {
		cmd.Args = lists.Map(cmd.Args, h.mapPath)
		return h.Host.Run(ctx, cmd)
	}
	if h.old {
		return &host.ExitError{Status: 1, Stderr: `Error: unknown command "check-store" for "yurt-node"`}
	}
	report, err := scrub.Check(ctx, h.dir)
	if err != nil {
		return err
	}
	return json.NewEncoder(cmd.Stdout).Encode(report)
}

func (h *storeHost) Write(ctx context.Context, files ...host.File) error {
	return h.Host.Write(ctx, lists.Map(files, func(file host.File) host.File {
		file.Path = h.mapPath(file.Path)
		return file
	})...)
}

// storeFixture is a set of control planes that hold one cluster image.
type storeFixture struct {
	session       *session.Session
	controlPlanes []*session.Host
	hosts         []*storeHost
	image         *source.ClusterImage
	blobs         []v1.Descriptor
}

func newStoreFixture(t *testing.T, addresses ...string) (s storeFixture) {
	s.image = imagetest.Build(t, imagetest.Files{"Kubefile": "FROM scratch\nCOPY own /opt/\nCONTAINER example.com/agent:1 own", "own": "1"}.Options(t))
	s.session = session.New(session.Home(t.TempDir()), &clusterfile.Cluster{Image: imagetest.Save(t, s.image)}, clusterfile.SSH{}, ui.NewProgress(io.Discard, ui.Options{}))
	t.Cleanup(func() { _ = s.session.Close(nil) })
	for _, address := range addresses {
		h := &storeHost{Host: host.Local(), dir: t.TempDir()}
		s.hosts, s.controlPlanes = append(s.hosts, h), append(s.controlPlanes, &session.Host{Host: state.Host{Host: clusterfile.Host{Address: address}}, Conn: h})
	}
	var err error
	s.blobs, err = image.Walk(t.Context(), s.image.Blobs, s.image.Image.Root)
	require.NoError(t, err)
	s.upload(t)
	return s
}

func (s storeFixture) upload(t *testing.T) (changed bool) {
	d, err := imagestore.PlanUpdate(t.Context(), imagestore.OverSSH(s.controlPlanes), imagestore.AddClusterImages(s.image))
	require.NoError(t, err)
	changed, err = steps.Run(t.Context(), s.session, d.Upload())
	require.NoError(t, err)
	return changed
}

// apply runs the image store part of apply.
func (s storeFixture) apply(t *testing.T) []plan.Change {
	l, p := &imageLoader{session: s.session, controlPlanes: s.controlPlanes}, steps.NewPlan("shops")
	require.NoError(t, l.checkStore(t.Context()))
	_, err := l.fromStore(t.Context(), state.NewImageRef(s.image.Image))
	require.NoError(t, err)
	require.NoError(t, l.planStore(t.Context(), p, s.controlPlanes))
	require.NoError(t, p.Run(t.Context(), s.session.Out))
	return lists.Map(p.Summary.Changes, func(c plan.Change) plan.Change { return plan.Change{Host: c.Host, ID: c.ID, Needs: c.Needs} })
}

func (s storeFixture) requireIntact(t *testing.T) {
	t.Helper()
	for _, h := range s.hosts {
		for _, blob := range s.blobs {
			require.NoError(t, image.CopyBlob(t.Context(), io.Discard, image.DirBlobs(h.dir), blob))
		}
	}
	require.Empty(t, s.apply(t))
}

func TestApplyRepairsAnyStoreFileFromTheImage(t *testing.T) {
	s := newStoreFixture(t, "cp1")
	dir := s.hosts[0].dir
	for _, path := range append(lists.Map(s.blobs, func(blob v1.Descriptor) string { return store.BlobPath(dir, blob.Digest) }), store.IndexPath(dir)) {
		for _, breakFile := range []func(string) error{nodetest.CorruptFile, os.Remove} {
			require.NoError(t, breakFile(path))
			require.Equal(t, []plan.Change{{Host: "cp1", ID: stepid.UploadImages}}, s.apply(t))
			s.requireIntact(t)
		}
	}
}

func TestApplyWithoutImageRepairsFromPeerAndReportsTheRest(t *testing.T) {
	s := newStoreFixture(t, "cp1", "cp2")
	require.NoError(t, os.Remove(s.session.LocalClusterfile.Image))
	for _, blob := range s.blobs {
		require.NoError(t, nodetest.CorruptFile(store.BlobPath(s.hosts[0].dir, blob.Digest)))
	}
	require.Equal(t, []plan.Change{{Host: "cp1", ID: stepid.UploadImages}}, s.apply(t))
	s.requireIntact(t)

	file := s.image.Image.AllFiles()[0].Blob.Digest
	for _, h := range s.hosts {
		require.NoError(t, nodetest.CorruptFile(store.BlobPath(h.dir, file)))
	}
	require.Equal(t, []plan.Change{{ID: stepid.RepairImage, Needs: "yurtadm image add"}}, s.apply(t))
}

func TestCorruptBlobIsUploadedAgain(t *testing.T) {
	s := newStoreFixture(t, "cp1")
	for _, old := range []bool{true, false} {
		s.hosts[0].old = old
		require.False(t, s.upload(t))
		for _, blob := range s.blobs {
			require.NoError(t, nodetest.CorruptFile(store.BlobPath(s.hosts[0].dir, blob.Digest)))
		}
		require.True(t, s.upload(t))
		s.requireIntact(t)
	}
}
