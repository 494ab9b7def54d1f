package imageproxy

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
)

type pullFunc func(context.Context) (id string, err error)

// fakeNode is a container runtime behind a Proxy, and the kubelet's client for that proxy.
type fakeNode struct {
	api.UnimplementedImageServiceServer
	api.UnimplementedRuntimeServiceServer
	proxy          *Proxy
	client         api.ImageServiceClient
	onPull         atomic.Pointer[pullFunc]
	offline        atomic.Bool
	resolveTimeout atomic.Int64
}

func (n *fakeNode) PullImage(ctx context.Context, _ *api.PullImageRequest) (*api.PullImageResponse, error) {
	id, err := (*n.onPull.Load())(ctx)
	return &api.PullImageResponse{ImageRef: id}, err
}

func (*fakeNode) ImageStatus(_ context.Context, request *api.ImageStatusRequest) (*api.ImageStatusResponse, error) {
	id := request.GetImage().GetImage()
	if id == "removed" {
		return &api.ImageStatusResponse{}, nil
	}
	return &api.ImageStatusResponse{Image: &api.Image{Id: id, RepoDigests: []string{"web@" + id}}}, nil
}

func (*fakeNode) ListContainers(context.Context, *api.ListContainersRequest) (*api.ListContainersResponse, error) {
	return &api.ListContainersResponse{Containers: []*api.Container{
		{Image: &api.ImageSpec{Image: "old", UserSpecifiedImage: "example.com:5000/shop/web"}, ImageRef: "old", Metadata: &api.ContainerMetadata{Attempt: 1}, CreatedAt: 1, Labels: map[string]string{"io.kubernetes.pod.uid": "a"}},
		// The clock was set back after this earlier attempt.
		{Image: &api.ImageSpec{UserSpecifiedImage: "example.com:5000/shop/web"}, ImageRef: "older", CreatedAt: 2, Labels: map[string]string{"io.kubernetes.pod.uid": "a"}},
	}}, nil
}

func newFakeNode(t *testing.T) *fakeNode {
	dir, err := os.MkdirTemp("", "proxy") //nolint:usetesting // The path of a socket must be short.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listen := func(name string) net.Listener {
		listener, err := net.Listen("unix", filepath.Join(dir, name))
		require.NoError(t, err)
		return listener
	}
	for _, uid := range []string{"a", "b"} {
		require.NoError(t, os.Mkdir(filepath.Join(dir, uid), 0o700))
	}
	n, runtime := &fakeNode{}, cri.New(dir+"/runtime")
	n.resolveTimeout.Store(int64(time.Hour))
	n.proxy = &Proxy{
		Runtime: runtime, ImageService: runtime, History: &History{File: dir + "/history", PodsDir: dir}, Offline: n.offline.Load,
		ResolveTimeout: func() time.Duration { return time.Duration(n.resolveTimeout.Load()) }, Log: slog.New(slog.DiscardHandler),
	}
	backend, front := grpc.NewServer(), &http.Server{Handler: n.proxy, Protocols: &http.Protocols{}}
	api.RegisterImageServiceServer(backend, n)
	api.RegisterRuntimeServiceServer(backend, n)
	front.Protocols.SetUnencryptedHTTP2(true)
	backendListener, frontListener := listen("runtime"), listen("proxy")
	go func() { _ = backend.Serve(backendListener) }()
	go func() { _ = front.Serve(frontListener) }()
	conn, err := grpc.NewClient("unix://"+dir+"/proxy", grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = conn.Close(), front.Close(); backend.Stop() })
	n.client = api.NewImageServiceClient(conn)
	return n
}

// pull returns the image reference or the error's message.
func (n *fakeNode) pull(t *testing.T, pod string, onPull pullFunc) string {
	n.onPull.Store(&onPull)
	response, err := n.client.PullImage(t.Context(), &api.PullImageRequest{
		Image:         &api.ImageSpec{Image: "example.com:5000/shop/web:latest"},
		SandboxConfig: &api.PodSandboxConfig{Metadata: &api.PodSandboxMetadata{Name: "web", Uid: pod}},
	})
	return response.GetImageRef() + status.Convert(err).Message()
}

func succeeds(id string) pullFunc { return func(context.Context) (string, error) { return id, nil } }

func fails(message string) pullFunc {
	return func(context.Context) (string, error) { return "", errors.New(message) }
}

func TestCallsAndErrorsAreForwardedUnchanged(t *testing.T) {
	n := newFakeNode(t)
	response, err := n.client.ImageStatus(t.Context(), &api.ImageStatusRequest{Image: &api.ImageSpec{Image: "v1"}})
	require.NoError(t, err)
	require.Equal(t, "v1", response.GetImage().GetId())
	_, err = n.client.ImageFsInfo(t.Context(), &api.ImageFsInfoRequest{})
	require.Equal(t, codes.Unimplemented, status.Code(err))
	require.Equal(t, `100% "größer"`, n.pull(t, "a", fails(`100% "größer"`)))
}

func TestOfflinePodGetsOnlyTheImageThatItLastRan(t *testing.T) {
	n := newFakeNode(t)
	require.Equal(t, "v1", n.pull(t, "a", succeeds("v1")))
	require.Equal(t, "no route", n.pull(t, "a", fails("no route")), "online")
	n.offline.Store(true)
	require.Equal(t, "web@v1", n.pull(t, "a", fails("no route")))
	require.Equal(t, "web@v1", n.pull(t, "a", fails("web: not found")), "only the image store has it")
	require.Equal(t, "no route", n.pull(t, "b", fails("no route")), "another pod")
	require.Equal(t, "v2", n.pull(t, "a", succeeds("v2")), "the registry is reachable")
	require.Equal(t, "web@v2", n.pull(t, "a", fails("no route")))
	n.pull(t, "a", succeeds("removed"))
	require.Equal(t, "no route", n.pull(t, "a", fails("no route")))
}

func TestRefusedPodDoesNotStartOffline(t *testing.T) {
	for _, refusal := range []string{"401 Unauthorized", "403 Forbidden", "pull access denied", "web: not found"} {
		n := newFakeNode(t)
		n.pull(t, "a", succeeds("v1"))
		require.Equal(t, refusal, n.pull(t, "a", fails(refusal)))
		n.proxy.RecordExistingContainers(t.Context())
		n.offline.Store(true)
		require.Equal(t, "no route", n.pull(t, "a", fails("no route")))
	}
}

func TestHangingPullIsCancelledAndPodFromBeforeTheProxyStarts(t *testing.T) {
	n := newFakeNode(t)
	n.proxy.RecordExistingContainers(t.Context())
	n.resolveTimeout.Store(0)
	cancelled := make(chan struct{})
	require.Equal(t, "web@old", n.pull(t, "a", func(ctx context.Context) (string, error) {
		n.offline.Store(true)
		<-ctx.Done()
		close(cancelled)
		return "", ctx.Err()
	}))
	<-cancelled
}

func TestDownloadFromRegistryIsAwaitedWhileOffline(t *testing.T) {
	n := newFakeNode(t)
	n.pull(t, "a", succeeds("v1"))
	n.resolveTimeout.Store(0)
	require.Equal(t, "v2", n.pull(t, "a", func(context.Context) (string, error) {
		request := httptest.NewRequest(http.MethodGet, "/v2/shop/web/blobs/sha256:1?ns=example.com:5000", nil)
		n.proxy.ObserveMirror(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), request)
		n.offline.Store(true)
		time.Sleep(1200 * time.Millisecond) // The proxy decides every second whether to keep waiting.
		return "v2", nil
	}))
}

func TestHistoryDropsRemovedPods(t *testing.T) {
	n := newFakeNode(t)
	n.pull(t, "a", succeeds("v1"))
	require.NoError(t, os.Remove(filepath.Join(n.proxy.History.PodsDir, "a")))
	n.pull(t, "b", succeeds("v1"))
	require.Equal(t, map[string]map[string]string{"b": {"example.com:5000/shop/web": "v1"}}, n.proxy.History.read().Pods)
}

func TestKubeletDropInPointsToSocket(t *testing.T) {
	dropIn, err := os.ReadFile("../../../../cluster-images/base/00-image-proxy.conf")
	require.NoError(t, err)
	require.Contains(t, string(dropIn), "imageServiceEndpoint: unix://"+Socket+"\n")
}

// Prepare rebuilds an image's layers from deltas, and returns a function to call after the pull.
func TestPullIsPreparedOnlyWhileOnline(t *testing.T) {
	n, events := newFakeNode(t), make(chan string, 3)
	n.proxy.Prepare = func(_ context.Context, image string) func() {
		events <- "prepare " + image
		return func() { events <- "release" }
	}
	onPull := pullFunc(func(context.Context) (string, error) {
		events <- "pull"
		return "id", nil
	})
	n.onPull.Store(&onPull)
	for offline, want := range map[bool][]string{false: {"prepare web:1", "pull", "release"}, true: {"pull"}} {
		n.offline.Store(offline)
		_, err := n.client.PullImage(t.Context(), &api.PullImageRequest{Image: &api.ImageSpec{Image: "web:1"}})
		require.NoError(t, err)
		for _, event := range want {
			require.Equal(t, event, <-events)
		}
	}
}
