package netcleanup

import (
	"context"
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type fakeRuntime struct {
	cri.UnimplementedRuntimeServiceServer
	calls chan string
}

func (fakeRuntime) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	pod := func(name string) *cri.PodSandbox {
		return &cri.PodSandbox{Id: name + "-id", CreatedAt: 1, Labels: map[string]string{
			"io.kubernetes.pod.uid": "1", "io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": name,
		}}
	}
	other := &cri.PodSandbox{Id: "not-a-pod", Annotations: map[string]string{"io.kubernetes.pod.uid": "2"}}
	return &cri.ListPodSandboxResponse{Items: []*cri.PodSandbox{pod("till"), other, pod("stuck")}}, nil
}

func (r fakeRuntime) StopPodSandbox(_ context.Context, request *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	if request.PodSandboxId == "stuck-id" {
		return nil, status.Error(codes.Unknown, "the network plugin failed")
	}
	r.calls <- "stop " + request.PodSandboxId
	return &cri.StopPodSandboxResponse{}, nil
}

func (r fakeRuntime) RemovePodSandbox(_ context.Context, request *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	r.calls <- "remove " + request.PodSandboxId
	return &cri.RemovePodSandboxResponse{}, nil
}

func TestOnlyKubeletPodsAreRemoved(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	_, err := ListPods(t.Context(), socket)
	require.ErrorContains(t, err, "start the host's container runtime")

	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server, calls := grpc.NewServer(), make(chan string, 10)
	cri.RegisterRuntimeServiceServer(server, fakeRuntime{calls: calls})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	pods, err := ListPods(t.Context(), "unix://"+socket)
	require.NoError(t, err)
	require.Len(t, pods, 2)
	require.Equal(t, "pod shop/till", pods[0].Name)
	require.NoError(t, pods[0].Remove())
	require.EqualError(t, pods[1].Remove(), "StopPodSandbox: the network plugin failed")
	require.Equal(t, []string{"stop till-id", "remove till-id"}, []string{<-calls, <-calls})
	require.Empty(t, calls)
}
