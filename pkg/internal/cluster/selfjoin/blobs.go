package selfjoin

import (
	"context"
	"fmt"
	"io"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	noderegistry "github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// remoteBlobs reads the image store as a node does, and resumes an interrupted download.
type remoteBlobs struct{ *noderegistry.Remote }

func newRemoteBlobs(controlPlanes []nodeconfig.Endpoint) remoteBlobs {
	var stores []nodeconfig.Endpoint
	for _, controlPlane := range controlPlanes {
		stores = append(stores, controlPlane.ImageStoreEndpoint())
	}
	return remoteBlobs{&noderegistry.Remote{
		Stores:       func() []nodeconfig.Endpoint { return stores },
		Transport:    &trust.Transport{CAFile: nodeconfig.CACert, Identity: trust.KubeletIdentity{CertFile: nodeconfig.KubeletCert}},
		StallTimeout: 15 * time.Second, RetryTimeout: steps.StartTimeout,
	}}
}

// Open implements image.Blobs.
func (b remoteBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	const willReadFromStart = true
	content, err := b.Remote.Open(ctx, noderegistry.Ref{Kind: noderegistry.Blob, Digest: digest}, willReadFromStart)
	if err != nil {
		return nil, fmt.Errorf("%w\na forwarded address must also forward the image store port, which is the API server port plus %d", err, nodeconfig.StorePort-nodeconfig.APIServerPort)
	}
	return content, nil
}
