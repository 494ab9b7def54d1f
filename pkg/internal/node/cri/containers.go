package cri

import (
	"context"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// Field numbers and values of Container, from k8s.io/cri-api.
const (
	containerSandboxField   = 2
	containerMetadataField  = 3
	containerSpecField      = 4 // image, an ImageSpec
	containerImageField     = 5 // image_ref
	containerStateField     = 6
	containerCreatedAtField = 7
	containerLabelsField    = 8
	nameField, attemptField = 1, 2 // of ContainerMetadata

	containerRunning = 1
)

// Container is one run of a pod's container.
type Container struct {
	ID, SandboxID, PodUID, Name string
	// ImageName is the image as the pod's spec names it.
	ImageName, ImageID string
	// Attempt is the number of earlier runs.
	Attempt uint64
	Created time.Time
	Running bool
}

// ListContainers lists the containers that a kubelet created.
func (r Runtime) ListContainers(ctx context.Context) ([]Container, error) {
	list, err := r.call(ctx, "ListContainers", nil)
	if err != nil {
		return nil, err
	}
	var found []Container
	for _, container := range grpcwire.Fields(list, itemsField) {
		metadata := []byte(grpcwire.String(container, containerMetadataField))
		if pod := decodeMap(container, containerLabelsField)[podUIDLabel]; pod != "" {
			found = append(found, Container{
				ID: grpcwire.String(container, idField), SandboxID: grpcwire.String(container, containerSandboxField), PodUID: pod,
				Name: grpcwire.String(metadata, nameField), Attempt: grpcwire.Varint(metadata, attemptField),
				ImageName: grpcwire.String([]byte(grpcwire.String(container, containerSpecField)), specifiedImageField), ImageID: grpcwire.String(container, containerImageField),
				Created: time.Unix(0, int64(grpcwire.Varint(container, containerCreatedAtField))),
				Running: grpcwire.Varint(container, containerStateField) == containerRunning,
			})
		}
	}
	return found, nil
}

// RemoveContainer removes a container, and kills it if it is running.
func (r Runtime) RemoveContainer(ctx context.Context, id string) error {
	_, err := r.call(ctx, "RemoveContainer", grpcwire.EncodeField(idField, []byte(id)))
	return err
}
