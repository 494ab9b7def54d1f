package containerd

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// The numbers in the calls below are protobuf field numbers from github.com/containerd/containerd/api.

const (
	// snapshotLabelPrefix and a snapshotter's name are a label on the config of each image that is unpacked there.
	snapshotLabelPrefix = "containerd.io/gc.ref.snapshot."
	// keepBlobLabel on a snapshot keeps a blob from garbage collection for as long as the snapshot exists.
	keepBlobLabel = "containerd.io/gc.ref.content.yurtadm"
)

// Snapshot identifies an unpacked layer, together with the layers below it.
type Snapshot struct {
	Snapshotter string
	// ChainID is as the OCI image specification defines it. It is empty below the first layer.
	ChainID string
}

// Child returns the snapshot of a layer on top of s.
func (s Snapshot) Child(diffID v1.Hash) Snapshot {
	if s.ChainID == "" {
		return Snapshot{s.Snapshotter, diffID.String()}
	}
	return Snapshot{s.Snapshotter, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(s.ChainID+" "+diffID.String())))}
}

// Snapshotter returns where the image with this config is unpacked, or ErrNotFound.
func (c Client) Snapshotter(ctx context.Context, config v1.Hash) (string, error) {
	response, err := c.call(ctx, "content.v1.Content/Info", encodeString(1, config.String()))
	if err != nil {
		return "", err
	}
	for _, entry := range grpcwire.Fields(nestedMessage(response, 1), 5) {
		if name, found := strings.CutPrefix(grpcwire.String(entry, 1), snapshotLabelPrefix); found {
			return name, nil
		}
	}
	return "", ErrNotFound
}

// HasSnapshot reports whether a layer is unpacked.
func (c Client) HasSnapshot(ctx context.Context, s Snapshot) (bool, error) {
	_, err := c.call(ctx, "snapshots.v1.Snapshots/Stat", encodeString(1, s.Snapshotter), encodeString(2, s.ChainID))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Unpack creates the snapshot parent.Child(diffID) from a blob, if the blob's content has that digest. The blob stays
// for as long as the snapshot does. The client needs a lease, whose end also removes an unfinished snapshot.
func (c Client) Unpack(ctx context.Context, parent Snapshot, blob v1.Descriptor, diffID v1.Hash) error {
	target, snapshotter := parent.Child(diffID), encodeString(1, parent.Snapshotter)
	key := "extract-" + rand.Text() + " " + target.ChainID // Snapshotters recognize this form as the unpacking of a layer.
	prepared, err := c.call(ctx, "snapshots.v1.Snapshots/Prepare", snapshotter, encodeString(2, key), encodeString(3, parent.ChainID))
	if err != nil {
		return err
	}
	// For this media type containerd detects the compression.
	request := message(1, encodeString(1, string(types.DockerUncompressedLayer)), encodeString(2, blob.Digest.String()), grpcwire.EncodeVarint(3, uint64(blob.Size)))
	for _, mount := range grpcwire.Fields(prepared, 1) {
		request = append(request, grpcwire.EncodeField(2, mount)...)
	}
	const syncFS = 4 // A power failure must not leave a committed snapshot with incomplete files.
	applied, err := c.call(ctx, "diff.v1.Diff/Apply", request, grpcwire.EncodeVarint(syncFS, 1))
	if err != nil {
		return err
	}
	if got := grpcwire.String(nestedMessage(applied, 1), 2); got != diffID.String() {
		return fmt.Errorf("the content of blob %s has the digest %s, expected %s", blob.Digest, got, diffID)
	}
	info := message(1, encodeString(1, blob.Digest.String()), label(5, diffIDLabel, diffID.String()))
	if _, err := c.call(ctx, "content.v1.Content/Update", info, message(2, encodeString(1, "labels."+diffIDLabel))); err != nil {
		return err
	}
	_, err = c.call(ctx, "snapshots.v1.Snapshots/Commit", snapshotter, encodeString(2, target.ChainID), encodeString(3, key), label(4, keepBlobLabel, blob.Digest.String()))
	if errors.Is(err, ErrAlreadyExists) { // Another pull has unpacked the same layer meanwhile.
		return nil
	}
	return err
}
