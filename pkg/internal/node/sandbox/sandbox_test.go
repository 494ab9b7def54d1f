package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type fakeRuntime struct {
	api.UnimplementedRuntimeServiceServer
	calls  chan string
	broken atomic.Bool
}

func (*fakeRuntime) ListPodSandbox(context.Context, *api.ListPodSandboxRequest) (*api.ListPodSandboxResponse, error) {
	pod := func(name string) *api.PodSandbox {
		return &api.PodSandbox{Id: name, Labels: map[string]string{"io.kubernetes.pod.uid": "1", "io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": name}}
	}
	return &api.ListPodSandboxResponse{Items: []*api.PodSandbox{pod("old"), pod("new"), pod("host-network"), {Id: "not-a-pod"}}}, nil
}

func (*fakeRuntime) ListContainers(_ context.Context, request *api.ListContainersRequest) (*api.ListContainersResponse, error) {
	return &api.ListContainersResponse{Containers: []*api.Container{{Id: request.GetFilter().GetPodSandboxId() + "-app"}}}, nil
}

func (f *fakeRuntime) StopContainer(_ context.Context, request *api.StopContainerRequest) (*api.StopContainerResponse, error) {
	f.calls <- fmt.Sprintf("stop %s within %ds", request.ContainerId, request.Timeout)
	return &api.StopContainerResponse{}, nil
}

func (f *fakeRuntime) StopPodSandbox(_ context.Context, request *api.StopPodSandboxRequest) (*api.StopPodSandboxResponse, error) {
	if f.broken.Load() {
		return nil, errors.New("the network plugin failed")
	}
	f.calls <- "stop " + request.PodSandboxId
	return &api.StopPodSandboxResponse{}, nil
}

func (f *fakeRuntime) takeCalls() (calls []string) {
	for len(f.calls) > 0 {
		calls = append(calls, <-f.calls)
	}
	return calls
}

func TestOnlyPodsOutsideThePodCIDRAreStopped(t *testing.T) {
	t.Chdir(t.TempDir()) // The path of a socket must be short.
	r := &Reconciler{CNIConfig: "conflist", IPAMDir: t.TempDir(), Socket: func() string { return "unix://cri.sock" }, Log: slog.New(slog.DiscardHandler)}
	configure := func(subnet string) {
		require.NoError(t, os.WriteFile(r.CNIConfig, fmt.Appendf(nil, `{"plugins": [{"ipam": {"type": "yurt-ipam", "subnet": %q}}]}`, subnet), 0o600))
	}
	allocate := func(address, sandbox string) {
		require.NoError(t, os.WriteFile(filepath.Join(r.IPAMDir, address), fmt.Appendf(nil, `{"format": 1, "sandbox": %q}`, sandbox), 0o600))
	}

	// No runtime listens yet, so any call would fail.
	allocate("10.208.1.2", "old")
	allocate("10.208.1.3", "not-a-pod")
	require.NoError(t, r.reconcile(t.Context()), "no configuration")
	configure("10.208.1.0/24")
	require.NoError(t, r.reconcile(t.Context()))
	configure("")
	require.ErrorContains(t, r.reconcile(t.Context()), "has no subnet")

	listener, err := net.Listen("unix", "cri.sock")
	require.NoError(t, err)
	server, runtime := grpc.NewServer(), &fakeRuntime{calls: make(chan string, 10)}
	api.RegisterRuntimeServiceServer(server, runtime)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	configure("10.208.2.0/24")
	allocate("10.208.2.2", "new")
	runtime.broken.Store(true)
	require.ErrorContains(t, r.reconcile(t.Context()), "pod shop/old: StopPodSandbox: the network plugin failed")
	runtime.takeCalls()

	runtime.broken.Store(false)
	for range 2 {
		require.NoError(t, r.reconcile(t.Context()))
	}
	require.Equal(t, []string{"stop old-app within 30s", "stop old"}, runtime.takeCalls())
}
