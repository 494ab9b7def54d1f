//go:build e2e && linux

package managementserver

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/users"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// noPadding makes buildImage add no random bytes to the image.
const noPadding = 0

func requireCode(t require.TestingT, code int, err error) {
	failure, responded := errors.AsType[*management.Error](err)
	require.True(t, responded, "%v", err)
	require.Equal(t, code, failure.Code, failure.Message)
}

func (c *testCluster) uploadOf(img *source.ClusterImage) management.Upload {
	upload := management.Upload{ClusterImages: []management.SignedImage{{Root: img.Image.Root, Signatures: img.Signatures}}}
	require.NoError(c, upload.ReadManifests(c.Context(), img.Blobs))
	return upload
}

// patchBlob sends a blob without first announcing its upload with FindMissing, and returns the status code.
func (c *testCluster) patchBlob(kubeconfig string, digest v1.Hash, content string) int {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	require.NoError(c, err)
	httpClient, err := rest.HTTPClientFor(config)
	require.NoError(c, err)
	request, err := http.NewRequest(http.MethodPatch, "https://"+c.address+":7447"+nodeconfig.ManagementPath+management.BlobsPath+digest.String(), strings.NewReader(content))
	require.NoError(c, err)
	request.Header.Set(management.OffsetHeader, "0")
	response, err := httpClient.Do(request)
	require.NoError(c, err)
	defer response.Body.Close()
	return response.StatusCode
}

// The subtests share one control plane, and each leaves both pools at version 1.
func TestTeam(t *testing.T) {
	shared := startCluster(t)
	for _, test := range []struct {
		name string
		run  func(*testCluster)
	}{
		{"a releaser ships a signed image to one pool and undoes it", (*testCluster).testReleaser},
		{"direct requests get no further", (*testCluster).testDirectRequests},
		{"a releaser does not decide for other pools", (*testCluster).testSharedRollouts},
		{"a releaser for some pools does not reach a control plane", (*testCluster).testControlPlaneInPool},
		{"a viewer sees what an administrator sees", (*testCluster).testViewer},
		{"roles bind to other users", (*testCluster).testOtherUsers},
		{"a removed user is refused", (*testCluster).testRemoval},
		{"an upload resumes", (*testCluster).testResume},
		{"a large upload is refused at once", (*testCluster).testSizeLimit},
		{"runs exclude each other", (*testCluster).testLock},
		{"without an image key a releaser may set images", (*testCluster).testWithoutKey},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := *shared
			c.T = t
			test.run(&c)
		})
	}
}

func (c *testCluster) testReleaser() {
	alice := c.addUser("alice", "--role", "releaser", "--pool-selector", "region=north")
	signed := imagetest.Save(c, c.sign(c.buildImage("2", noPadding)))
	unsigned := imagetest.Save(c, c.buildImage("3", noPadding))
	const onlyNorth = `"release pools" in the API group management.yurtadm.io, which the role yurtadm-releaser has; you have it only for the pools that match region=north`
	c.requireRefused(alice, onlyNorth, "upgrade", "--pool", "south", "--image", signed)
	c.requireRefused(alice, "release to pool south", "upgrade", "--pool-selector", "region", "--image", signed)
	c.requireRefused(alice, "release to pool south", "rollout", "pause", "--pool", "north,south")
	c.requireRefused(alice, "release to pool south", "rollout", "request", "--node", "south-1")
	c.requireRefused(alice, "requires a signature by the cluster's image key", "upgrade", "--pool", "north", "--image", unsigned)
	c.requireRefused(alice, `"release unsignedcontent"`, "upgrade", "--pool", "north", "--daemon", "agent", "--set", "main=example.com/other:1")
	c.requireRefused(alice, `"release unsignedcontent"`, "pool", "set", "north", "till.image=other")
	c.requireRefused(alice, `"release unsignedcontent"`, "image", "add", unsigned)
	c.requireRefused(alice, "may not set the cluster's image key", "upgrade", "--pool", "north", "--image", signed, "--image-key", c.ca.File)

	require.Contains(c, c.succeed(alice, "upgrade", "--pool", "north", "--image", signed, "--dry-run"), "update agent from 1 to 2")
	c.awaitVersions("north 1", "south 1")
	require.Contains(c, c.succeed(alice, "upgrade", "--pool", "north", "--image", signed), "Pool north is up to date")
	c.awaitVersions("north 2", "south 1")
	require.Equal(c, signed, c.open(c.admin).StoredRecord.Pool("north").Image)
	require.Contains(c, c.succeed(alice, "image", "list", "--store"), "pool north")
	c.succeed(alice, "rollout", "undo", "--pool", "north")
	c.awaitVersions("north 1", "south 1")

	entries, err := history.Read(c.Context(), c.open(alice).API)
	require.NoError(c, err)
	own := lists.Filter(entries, func(e history.Entry) bool { return e.User == "alice" })
	require.Equal(c, []string{"yurtadm upgrade --image " + signed + " --pool north", "yurtadm rollout undo --pool north"}, lists.Map(own, func(e history.Entry) string { return e.Command }))
	require.Equal(c, history.Succeeded, own[0].Result)
}

func (c *testCluster) testControlPlaneInPool() {
	limited, unlimited := c.addUser("limited", "--role", "releaser", "--pool-selector", "region=north"), c.addUser("unlimited", "--role", "releaser")
	setRole := func(value string) {
		patch := client.RawPatch("application/merge-patch+json", []byte(`{"metadata": {"labels": {"node-role.kubernetes.io/control-plane": `+value+`}}}`))
		require.NoError(c, c.Patch(c.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "north-1"}}, patch))
	}
	setRole(`""`)
	c.requireRefused(limited, "which has a control plane", "upgrade", "--pool-selector", "region=north", "--unpin", "--dry-run")
	c.requireRefused(limited, "which has a control plane", "rollout", "request", "--node", "north-1")
	c.succeed(unlimited, "upgrade", "--pool", "north", "--unpin", "--dry-run")
	setRole("null")
	c.succeed(limited, "upgrade", "--pool", "north", "--unpin", "--dry-run")
}

func (c *testCluster) testDirectRequests() {
	ctx, bob, viewer := c.Context(), c.addUser("bob", "--role", "releaser", "--pool-selector", "region=north"), c.addUser("direct-viewer", "--role", "viewer")
	kubernetes, api := c.open(bob).API, c.connect(bob)
	for _, object := range []client.Object{
		daemons.NewReference(metav1.NamespaceSystem, "agent").UnitedDaemonSet, render.NodePool(clusterfile.Pool{Name: "south"}), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "south-1"}},
		&apps.PoolRollout{ObjectMeta: metav1.ObjectMeta{Name: "any"}}, poolapps.New("any").PoolApplication, &coordinationv1.Lease{ObjectMeta: render.KubeSystemMeta(nodeconfig.LockLease)},
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: history.Namespace, Name: history.Name}}, &corev1.Secret{ObjectMeta: render.KubeSystemMeta(nodeconfig.RecordSecret)},
	} {
		require.True(c, apierrors.IsForbidden(kubernetes.Patch(ctx, object, client.RawPatch("application/merge-patch+json", []byte("{}")))), "%T", object)
	}

	unsigned, signed := c.buildImage("4", noPadding), c.sign(c.buildImage("5", noPadding))
	withOthersSignature := c.uploadOf(unsigned)
	withOthersSignature.ClusterImages[0].Signatures = signed.Signatures
	for _, upload := range []management.Upload{c.uploadOf(unsigned), withOthersSignature, {Containers: unsigned.Image.Containers}} {
		requireCode(c, http.StatusForbidden, api.Upload(ctx, upload, unsigned.Blobs))
	}
	requireCode(c, http.StatusForbidden, c.connect(c.admin).Upload(ctx, c.uploadOf(unsigned), unsigned.Blobs))
	requireCode(c, http.StatusForbidden, c.connect(viewer).Upload(ctx, c.uploadOf(signed), signed.Blobs))
	stray := image.MemoryBlobs{}.Add("", []byte("stray")).Digest
	require.Equal(c, http.StatusConflict, c.patchBlob(bob, stray, "stray"))
	require.Equal(c, http.StatusForbidden, c.patchBlob(viewer, stray, "stray"))
	require.Equal(c, http.StatusUnauthorized, c.patchBlob(c.writeKubeconfig(clientcmdapi.AuthInfo{Token: "wrong"}), stray, "stray"))
	require.NoFileExists(c, store.BlobPath(c.storeDir, stray))

	missing, err := api.FindMissing(ctx, c.uploadOf(signed))
	require.NoError(c, err)
	blob := missing[0].Blob
	require.Equal(c, http.StatusBadRequest, c.patchBlob(bob, blob.Digest, strings.Repeat("x", int(blob.Size))))
	require.Equal(c, http.StatusRequestEntityTooLarge, c.patchBlob(bob, blob.Digest, strings.Repeat("x", int(blob.Size)+1)))
	require.NoFileExists(c, store.BlobPath(c.storeDir, blob.Digest))

	_, err = api.Open(ctx, c.open(c.admin).StoredRecord.Image.Root.Digest)
	requireCode(c, http.StatusForbidden, err)
	_, err = api.Backup(ctx)
	requireCode(c, http.StatusForbidden, err)
	index, _, err := c.connect(c.admin).ReadIndex(ctx)
	require.NoError(c, err)
	index.Generation++
	index.AddClusterImage(store.ClusterImage{Name: "unsigned", Root: unsigned.Image.Root})
	requireCode(c, http.StatusForbidden, api.WriteIndex(ctx, index, management.Upload{}))
	requireCode(c, http.StatusForbidden, c.connect(c.admin).WriteIndex(ctx, index, c.uploadOf(unsigned)))

	for _, command := range []management.Command{
		{Pools: []string{"south"}, Upgrade: &management.Upgrade{Unpin: true}},
		{Pools: []string{"south"}, PoolSelector: "region=north", Rollout: &management.Rollout{Action: management.Undo}},
		{Pools: []string{"north"}, Upgrade: &management.Upgrade{ImageName: "v4", Image: &withOthersSignature.ClusterImages[0]}},
		{Pools: []string{"north"}, Daemon: "agent", Upgrade: &management.Upgrade{ContainerImages: map[string]string{"main": "other:1"}}},
	} {
		requireCode(c, http.StatusForbidden, api.Run(ctx, command, func(string) {}))
	}
	for _, command := range []management.Command{
		{Pools: []string{"north"}, Upgrade: &management.Upgrade{ImageName: "/a/file/on/the/control/plane.tar"}},
		{Pools: []string{"north"}, Upgrade: &management.Upgrade{Unpin: true}, RequestNode: &management.RequestNode{Node: "north-1"}},
	} {
		requireCode(c, http.StatusBadRequest, api.Run(ctx, command, func(string) {}))
	}
	c.awaitVersions("north 1", "south 1")
}

func (c *testCluster) testSharedRollouts() {
	carol := c.addUser("carol", "--role", "releaser", "--pool-selector", "region=north")
	c.requireRefused(c.admin, "has stopped", "upgrade", "--pool", "north,south", "--pool-waves", "1,100%", "--daemon", "agent", "--set", "main=agent:crash")
	c.requireRefused(carol, "which includes pool south", "rollout", "resume", "--pool", "north")
	c.succeed(c.admin, "upgrade", "--pool", "north,south", "--unpin")
	c.awaitVersions("north 1", "south 1")
}

func (c *testCluster) testViewer() {
	dave := c.addUser("dave", "--role", "viewer")
	for _, command := range []string{
		"status", "status -o json", "status --all", "status --pool north", "status --pool-selector region=north -o json",
		"pool list -o json", "rollout status --pool north", "rollout history --pool north", "history", "image list --store", "user list", "token list",
	} {
		seen := c.succeed(dave, strings.Fields(command)...)
		require.Equal(c, c.succeed(c.admin, strings.Fields(command)...), seen, command)
		require.NotContains(c, seen, plantedSecret)
	}
	require.Contains(c, c.succeed(dave, "status", "-o", "json"), string(status.HostsNotChecked))
	require.Contains(c, c.succeed(dave, "status", "--pool", "north"), "Not shown: ")
	c.requireRefused(dave, `pool "nort" not found`, "status", "--pool", "nort")
	for _, command := range []string{"backup -o " + filepath.Join(c.TempDir(), "backup"), "kubeconfig", "config export", "user add eve --role admin"} {
		c.requireRefused(dave, "requires the role yurtadm-admin", strings.Fields(command)...)
	}
	c.requireRefused(dave, `"release pools"`, "rollout", "pause", "--pool", "north")
}

func (c *testCluster) testOtherUsers() {
	certificateOf := func(name string, groups ...string) *management.Client {
		file := c.ca.ClientCertFile(time.Hour, name, groups...)
		config := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: c.ca.File, CertFile: file, KeyFile: file}}
		api, err := management.Connect(c.Context(), config, []nodeconfig.Endpoint{{Host: c.address, Port: nodeconfig.StorePort}})
		require.NoError(c, err)
		return api
	}
	listPools := func(api *management.Client) error {
		_, err := management.Ask[[]status.PoolStatus](c.Context(), api, management.PoolsQuery)
		return err
	}
	pause := management.Command{Pools: []string{"south"}, Rollout: &management.Rollout{Action: management.Pause}}
	c.bind("view", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "oidc:staff"})
	c.bind(access.Releaser.ClusterRole(), rbacv1.Subject{Kind: rbacv1.UserKind, Name: "oidc:frank"})
	require.NoError(c, c.Await(c.Context(), "the bindings", func() error {
		return errors.Join(listPools(certificateOf("oidc:grace", "oidc:staff")), certificateOf("oidc:frank").Authorize(c.Context(), pause))
	}))
	requireCode(c, http.StatusForbidden, certificateOf("oidc:grace", "oidc:staff").Authorize(c.Context(), pause))
	requireCode(c, http.StatusForbidden, listPools(certificateOf("system:node:north-1", "system:nodes")))
	requireCode(c, http.StatusUnauthorized, listPools(certificateOf("")))
}

func (c *testCluster) testRemoval() {
	ctx, heidi := c.Context(), c.addUser("heidi", "--role", "admin", "--ttl", "2d")
	c.requireRefused(c.admin, "already exists", "user", "add", "heidi", "--role", "viewer")
	c.requireRefused(heidi, "cannot remove your own user", "user", "remove", "heidi")
	c.requireRefused(c.admin, `user "ivan" not found`, "user", "remove", "heidi", "ivan")
	all, err := users.List(ctx, c.open(heidi))
	require.NoError(c, err)
	require.WithinDuration(c, time.Now().Add(48*time.Hour), lists.Find(all, func(u *users.User) bool { return u.Name == "heidi" }).Expires.Time, time.Hour)
	api, account := c.connect(heidi), &corev1.ServiceAccount{}
	require.NoError(c, c.Get(ctx, client.ObjectKey{Namespace: nodeconfig.UsersNamespace, Name: "heidi"}, account))

	c.succeed(c.admin, "user", "remove", "heidi")
	_, _, err = api.ReadIndex(ctx)
	require.Error(c, err)
	const anyCause = ""
	c.requireRefused(heidi, anyCause, "pool", "list")
	revoked, err := c.open(c.admin).ReadRevoked(ctx)
	require.NoError(c, err)
	require.True(c, revoked.IsUserRevoked(string(account.UID)))
	require.Empty(c, revoked.NodeNames())

	// A new user of that name does not revive the credential.
	c.succeed(c.addUser("heidi", "--role", "viewer"), "pool", "list")
	require.NoError(c, c.Await(ctx, "the API server's token cache", func() error {
		if _, _, err := api.ReadIndex(ctx); !strings.Contains(err.Error(), "its user was removed") {
			return err
		}
		return nil
	}))
}

func (c *testCluster) testResume() {
	const size = 32 << 20
	api := c.connect(c.addUser("judy", "--role", "releaser"))
	for _, isKilled := range []bool{false, true} {
		img := c.sign(c.buildImage("6", size))
		upload, before := c.uploadOf(img), c.storeProxy.sent.Load()
		ctx, kill := context.WithCancel(c.Context())
		if isKilled {
			c.storeProxy.onCut.Store((*func())(&kill))
		}
		c.storeProxy.cutAt.Store(before + size*9/10)
		err := api.Upload(ctx, upload, img.Blobs)
		if kill(); isKilled {
			require.ErrorIs(c, err, context.Canceled)
			err = api.Upload(c.Context(), upload, img.Blobs)
		}
		require.NoError(c, err)
		require.Zero(c, c.storeProxy.cutAt.Load(), "the connection was not cut")
		require.Less(c, c.storeProxy.sent.Load()-before, int64(size*115/100))
		imagetest.RequireComplete(c, image.DirBlobs(c.storeDir), img.Image.Root)
	}
}

func (c *testCluster) testSizeLimit() {
	manifests := image.MemoryBlobs{}
	root, err := image.AddJSON(manifests, types.OCIManifestSchema1, v1.Manifest{
		Config: manifests.Add(types.OCIConfigJSON, []byte("{}")),
		Layers: []v1.Descriptor{{MediaType: types.OCILayer, Size: management.MaxUploadBytes, Digest: manifests.Add("", []byte("large")).Digest}},
	})
	require.NoError(c, err)
	upload := management.Upload{Containers: []image.ContainerImage{{Name: "example.com/large:1", Root: root}}}
	require.ErrorContains(c, upload.ReadManifests(c.Context(), manifests), "larger than 32 GiB")
	requireCode(c, http.StatusRequestEntityTooLarge, c.connect(c.admin).Upload(c.Context(), upload, manifests))
}

func (c *testCluster) testLock() {
	ctx, archive := c.Context(), imagetest.Save(c, c.sign(c.buildImage("7", noPadding)))
	kim := c.addUser("kim", "--role", "releaser")
	lockOverSSH := func(s *session.Session) error {
		_, err := s.Lock(ctx, nil)
		return err
	}
	first := c.open(c.admin)
	require.NoError(c, lockOverSSH(first))
	c.requireRefused(kim, "another run is changing this cluster: "+session.LockHolder()[:8], "upgrade", "--pool", "north", "--image", archive)
	first.Unlock()

	locked, err := first.LockWithoutSSH(ctx)
	require.NoError(c, err)
	require.ErrorContains(c, lockOverSSH(c.open(c.admin)), "another run is changing this cluster")
	lease := &coordinationv1.Lease{ObjectMeta: render.KubeSystemMeta(nodeconfig.LockLease)}
	require.NoError(c, c.Delete(ctx, lease))
	<-locked.Done()
	require.ErrorContains(c, first.CheckLock(locked), "lost the cluster lock")
	first.Unlock()

	// An earlier yurtadm takes only the file lock.
	unlock, err := host.Lock(ctx, host.Local(), c.lockFile, "an earlier yurtadm")
	require.NoError(c, err)
	c.requireRefused(c.admin, "an earlier yurtadm", "upgrade", "--pool", "north", "--image", archive)
	unlock()

	// A killed run leaves its Lease, which expires.
	lease.Spec.HolderIdentity = new("a killed run")
	require.NoError(c, c.Create(ctx, lease))
	c.succeed(c.admin, "upgrade", "--pool", "north", "--image", archive)
	c.awaitVersions("north 7", "south 1")
	require.True(c, apierrors.IsNotFound(c.Get(ctx, client.ObjectKeyFromObject(lease), lease)))
	c.succeed(kim, "upgrade", "--pool", "north", "--unpin")
}

func (c *testCluster) testWithoutKey() {
	require.NoError(c, c.open(c.admin).EditRecord(c.Context(), func(r *state.Record) { r.ImageKey = "" }))
	leo := c.addUser("leo", "--role", "releaser", "--pool-selector", "region=south")
	c.succeed(leo, "upgrade", "--pool", "south", "--daemon", "agent", "--set", "main=example.com/agent:8")
	c.awaitVersions("north 1", "south 8")
	c.succeed(leo, "rollout", "undo", "--pool", "south")
	c.requireRefused(leo, "which all pools share", "image", "add", "example.com/agent:9")

	img := c.buildImage("9", noPadding)
	upload := management.Upload{Containers: img.Image.Containers}
	require.NoError(c, upload.ReadManifests(c.Context(), img.Blobs))
	api := c.connect(c.addUser("mia", "--role", "releaser"))
	require.NoError(c, api.Upload(c.Context(), upload, img.Blobs))
	require.NoError(c, api.Run(c.Context(), management.Command{AddImages: &management.AddImages{Containers: upload.Containers}}, func(string) {}))
	require.Contains(c, c.succeed(leo, "image", "list", "--store"), "example.com/agent:9")
	c.succeed(c.admin, "image", "rm", "--store", "example.com/agent:9")
	require.NotContains(c, c.succeed(leo, "image", "list", "--store"), "example.com/agent:9")
}
