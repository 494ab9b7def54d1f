package cluster

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	noderegistry "github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// storeBlobs reads the image store through whichever control plane has a blob.
type storeBlobs []*machine

// Open implements image.Blobs.
func (planes storeBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	errs := []error{fmt.Errorf("no control plane has the blob %s", digest)}
	for _, m := range planes {
		blob := host.Open(ctx, m.conn, store.BlobPath(nodeconfig.StoreDir, digest))
		buffered := bufio.NewReader(blob)
		_, err := buffered.Peek(1)
		if err == nil || errors.Is(err, io.EOF) {
			return struct {
				io.Reader
				io.Closer
			}{buffered, blob}, nil
		}
		blob.Close()
		errs = append(errs, fmt.Errorf("%s: %w", m.Address, err))
	}
	return nil, errors.Join(errs...)
}

// either reads a blob from the first place, and failing that from the second.
type either [2]image.Blobs

func firstOf(first, second image.Blobs) either { return either{first, second} }

// Open implements image.Blobs.
func (e either) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	if blob, err := e[0].Open(ctx, digest); err == nil {
		return blob, nil
	}
	return e[1].Open(ctx, digest)
}

// lazyStore logs in to the control planes only if a blob is asked for.
type lazyStore struct{ c *Cluster }

// Open implements image.Blobs.
func (s lazyStore) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return storeBlobs(reached(s.c.logIn(ctx, controlPlanes(s.c.record.spec)))).Open(ctx, digest)
}

// keptFiles unpacks each file once for all hosts, and keeps it in memory. A decoder for each host would take more.
type keptFiles struct {
	from image.Blobs
	mu   sync.Mutex
	kept map[v1.Hash][]byte
}

func (k *keptFiles) hostFile(ctx context.Context, file image.File) host.File {
	sent := hostFile(ctx, k.from, file)
	sent.Open = func() (io.ReadCloser, error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.kept[file.Digest] == nil {
			var data bytes.Buffer
			if err := file.Unpack(ctx, &data, k.from); err != nil {
				return nil, err
			}
			k.kept[file.Digest] = data.Bytes()
		}
		return io.NopCloser(bytes.NewReader(k.kept[file.Digest])), nil
	}
	return sent
}

// remoteBlobs reads the image store as a node does, and resumes a download that breaks.
type remoteBlobs struct{ *noderegistry.Remote }

func storeFromNode(planes []nodeconfig.Endpoint) remoteBlobs {
	var stores []nodeconfig.Endpoint
	for _, plane := range planes {
		stores = append(stores, plane.Store())
	}
	return remoteBlobs{&noderegistry.Remote{
		Stores:    func() []nodeconfig.Endpoint { return stores },
		Transport: &trust.Transport{CAFile: nodeconfig.CACert, Identity: trust.Kubelet{CertFile: nodeconfig.KubeletCert}},
		Stall:     15 * time.Second, Patience: startLimit,
	}}
}

// Open implements image.Blobs.
func (b remoteBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	content, err := b.Remote.Open(ctx, noderegistry.Ref{Kind: noderegistry.Blob, Digest: digest}, true)
	if err != nil {
		return nil, fmt.Errorf("%w\na forwarded address must also forward the port that is %d above the API's", err, nodeconfig.StorePort-nodeconfig.APIServerPort)
	}
	return content, nil
}
