package unplumb

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers, from k8s.io/cri-api. Its client would bring all of gRPC into yurt-node, for
// three calls that hold only text.
const (
	itemsField  = 1 // of ListPodSandboxResponse
	idField     = 1 // of PodSandbox, and of the requests to stop and remove one
	labelsField = 5 // of PodSandbox
	keyField    = 1 // of an entry of a map
	valueField  = 2
)

// Pods lists the pods that a kubelet made in the container runtime at socket.
func Pods(ctx context.Context, socket string) ([]Leftover, error) {
	runtime := dialRuntime(strings.TrimPrefix(socket, "unix://"))
	list, err := runtime.call(ctx, "ListPodSandbox", nil)
	if err != nil {
		return nil, fmt.Errorf("list the pods at %s: %w\nstart the host's container runtime", socket, err)
	}
	var found []Leftover
	for _, sandbox := range fields(list, itemsField) {
		labels := map[string]string{}
		for _, entry := range fields(sandbox, labelsField) {
			labels[text(entry, keyField)] = text(entry, valueField)
		}
		if labels["io.kubernetes.pod.uid"] == "" {
			continue
		}
		request := protowire.AppendString(protowire.AppendTag(nil, idField, protowire.BytesType), text(sandbox, idField))
		found = append(found, Leftover{"pod " + labels["io.kubernetes.pod.namespace"] + "/" + labels["io.kubernetes.pod.name"], func() error {
			if _, err := runtime.call(ctx, "StopPodSandbox", request); err != nil {
				return err
			}
			_, err := runtime.call(ctx, "RemovePodSandbox", request)
			return err
		}})
	}
	return found, nil
}

type runtimeService struct{ client *http.Client }

func dialRuntime(path string) runtimeService {
	transport := &http.Transport{
		Protocols: &http.Protocols{},
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", path)
		},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return runtimeService{&http.Client{Transport: transport, Timeout: 2 * time.Minute}}
}

// call makes a unary gRPC call.
func (r runtimeService) call(ctx context.Context, method string, message []byte) ([]byte, error) {
	head := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))) // Not compressed, and so long.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/runtime.v1.RuntimeService/"+method, bytes.NewReader(slices.Concat(head, message)))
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
	outcome := func(key string) string { return cmp.Or(response.Trailer.Get(key), response.Header.Get(key)) }
	if outcome("Grpc-Status") != "0" || len(body) < len(head) {
		return nil, fmt.Errorf("%s: %s", method, cmp.Or(outcome("Grpc-Message"), "the answer is not gRPC"))
	}
	return body[len(head):], nil
}

// fields returns each value of a field that holds text or a message.
func fields(message []byte, wanted protowire.Number) (values [][]byte) {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return values
		}
		if number == wanted && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			values = append(values, value)
		}
		message = message[size:]
	}
}

func text(message []byte, number protowire.Number) string {
	return string(slices.Concat(fields(message, number)...))
}
