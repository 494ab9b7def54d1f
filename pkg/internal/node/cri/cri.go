// Package cri is a minimal CRI client for the few calls that yurt-node needs. The client in
// k8s.io/cri-api would add all of gRPC to a program that every host downloads.
package cri

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// Field numbers, from k8s.io/cri-api.
const (
	itemsField   = 1 // of ListPodSandboxResponse and ListContainersResponse
	idField      = 1 // of PodSandbox and Container, and of the requests to stop and remove one
	labelsField  = 5 // of PodSandbox
	filterField  = 1 // of ListContainersRequest
	sandboxField = 3 // of ContainerFilter
	timeoutField = 2 // of StopContainerRequest
	keyField     = 1 // of a map entry
	valueField   = 2
)

// podUIDLabel is on everything that a kubelet creates.
const podUIDLabel = "io.kubernetes.pod.uid"

// Runtime is a client of a container runtime.
type Runtime struct{ client *http.Client }

// New returns a client for a socket's path, which may start with unix://.
func New(socket string) Runtime { return NewDynamic(func() string { return socket }) }

// NewDynamic is like New, but calls socket for each new connection.
func NewDynamic(socket func() string) Runtime {
	return Runtime{&http.Client{Transport: grpcwire.UnixTransport(socket), Timeout: 2 * time.Minute}}
}

// Sandbox is a pod's sandbox.
type Sandbox struct {
	ID string
	// Pod is NAMESPACE/NAME.
	Pod string
	// KubeSystemAppLabel is the label k8s-app of a pod in kube-system.
	KubeSystemAppLabel string
}

// ListSandboxes lists the sandboxes that a kubelet created.
func (r Runtime) ListSandboxes(ctx context.Context) ([]Sandbox, error) {
	list, err := r.call(ctx, "ListPodSandbox", nil)
	if err != nil {
		return nil, err
	}
	var found []Sandbox
	for _, sandbox := range grpcwire.Fields(list, itemsField) {
		if labels := decodeMap(sandbox, labelsField); labels[podUIDLabel] != "" {
			found = append(found, Sandbox{ID: grpcwire.String(sandbox, idField), Pod: labels["io.kubernetes.pod.namespace"] + "/" + labels["io.kubernetes.pod.name"]})
			if labels["io.kubernetes.pod.namespace"] == "kube-system" {
				found[len(found)-1].KubeSystemAppLabel = labels["k8s-app"]
			}
		}
	}
	return found, nil
}

// StopContainers stops a sandbox's containers, and kills those that still run after the grace period.
func (r Runtime) StopContainers(ctx context.Context, sandbox string, grace time.Duration) error {
	list, err := r.call(ctx, "ListContainers", grpcwire.EncodeField(filterField, grpcwire.EncodeField(sandboxField, []byte(sandbox))))
	if err != nil {
		return err
	}
	containers := grpcwire.Fields(list, itemsField)
	errs := make([]error, len(containers))
	var wg sync.WaitGroup
	for i, container := range containers {
		request := protowire.AppendTag(grpcwire.EncodeField(idField, []byte(grpcwire.String(container, idField))), timeoutField, protowire.VarintType)
		wg.Go(func() {
			_, errs[i] = r.call(ctx, "StopContainer", protowire.AppendVarint(request, uint64(grace.Seconds())))
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// StopSandbox kills a sandbox's containers and tears down its network.
func (r Runtime) StopSandbox(ctx context.Context, id string) error {
	_, err := r.call(ctx, "StopPodSandbox", grpcwire.EncodeField(idField, []byte(id)))
	return err
}

// RemoveSandbox removes a sandbox that has been stopped.
func (r Runtime) RemoveSandbox(ctx context.Context, id string) error {
	_, err := r.call(ctx, "RemovePodSandbox", grpcwire.EncodeField(idField, []byte(id)))
	return err
}

// call makes a unary gRPC call.
func (r Runtime) call(ctx context.Context, method string, message []byte) ([]byte, error) {
	prefix := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))) // The "not compressed" flag, then the length.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/runtime.v1.RuntimeService/"+method, bytes.NewReader(slices.Concat(prefix, message)))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	metadata := func(key string) string { return cmp.Or(response.Trailer.Get(key), response.Header.Get(key)) }
	if metadata("Grpc-Status") != "0" || len(body) < len(prefix) {
		return nil, fmt.Errorf("%s: %s", method, cmp.Or(metadata("Grpc-Message"), "invalid gRPC response"))
	}
	return body[len(prefix):], nil
}

func decodeMap(message []byte, number protowire.Number) map[string]string {
	values := map[string]string{}
	for _, entry := range grpcwire.Fields(message, number) {
		values[grpcwire.String(entry, keyField)] = grpcwire.String(entry, valueField)
	}
	return values
}
