package containerd

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// diffIDLabel on a layer's blob is the digest of its decompressed content. containerd sets it when it unpacks the layer.
const diffIDLabel = "containerd.io/uncompressed"

// The values of WriteAction.
const (
	actionWrite  = 1
	actionCommit = 2
)

// Protobuf field numbers in containerd's API, named by message and field.
const (
	imageName, imageTarget, imageUpdatedAt = 1, 3, 8
	descriptorDigest                       = 2
	timestampSeconds                       = 1
	infoDigest, infoSize                   = 1, 2

	listImagesResponseImages = 1
	listRequestFilters       = 1
	listResponseInfo         = 1
	readRequestDigest        = 1
	readResponseData         = 2

	writeRequestAction   = 1
	writeRequestRef      = 2
	writeRequestExpected = 4
	writeRequestOffset   = 5
	writeRequestData     = 6
)

// Image is a name in containerd.
type Image struct {
	Name string
	// Root is the image's index or manifest.
	Root v1.Hash
}

// ListImages returns the images, starting with the one that was pulled last.
func (c Client) ListImages(ctx context.Context) ([]Image, error) {
	response, err := c.call(ctx, "images.v1.Images/List")
	if err != nil {
		return nil, err
	}
	entries := grpcwire.Fields(response, listImagesResponseImages)
	updated := func(entry []byte) uint64 {
		return grpcwire.Varint(nestedMessage(entry, imageUpdatedAt), timestampSeconds)
	}
	slices.SortStableFunc(entries, func(a, b []byte) int { return cmp.Compare(updated(b), updated(a)) })
	var images []Image
	for _, entry := range entries {
		if root, err := v1.NewHash(grpcwire.String(nestedMessage(entry, imageTarget), descriptorDigest)); err == nil {
			images = append(images, Image{Name: grpcwire.String(entry, imageName), Root: root})
		}
	}
	return images, nil
}

// FindLayer returns a blob with this decompressed content, or ErrNotFound.
func (c Client) FindLayer(ctx context.Context, diffID v1.Hash) (v1.Descriptor, error) {
	filter := fmt.Sprintf("labels.%q==%q", diffIDLabel, diffID)
	response, err := c.call(ctx, "content.v1.Content/List", encodeString(listRequestFilters, filter))
	if err != nil {
		return v1.Descriptor{}, err
	}
	infos := grpcwire.Fields(response, listResponseInfo)
	if len(infos) == 0 {
		return v1.Descriptor{}, ErrNotFound
	}
	digest, err := v1.NewHash(grpcwire.String(infos[0], infoDigest))
	return v1.Descriptor{Digest: digest, Size: int64(grpcwire.Varint(infos[0], infoSize))}, err
}

// Open implements image.Blobs, except that the error for a missing blob is ErrNotFound, and comes from Read.
func (c Client) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	request := encodeString(readRequestDigest, digest.String())
	s, err := c.open(ctx, "content.v1.Content/Read", bytes.NewReader(grpcwire.Frame(request)))
	if err != nil {
		return nil, err
	}
	return &blobReader{stream: s}, nil
}

type blobReader struct {
	stream
	unread []byte
}

func (r *blobReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		response, err := r.next()
		if err != nil {
			return 0, err
		}
		if data := grpcwire.Fields(response, readResponseData); len(data) > 0 {
			r.unread = data[0]
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// AddBlob stores the output of write. It stores nothing if write fails.
func (c Client) AddBlob(ctx context.Context, write func(io.Writer) error) (v1.Descriptor, error) {
	frames, pipe := io.Pipe()
	var blob v1.Descriptor
	written := make(chan error, 1)
	go func() {
		var err error
		blob, err = sendBlob(pipe, write)
		pipe.CloseWithError(err)
		written <- err
	}()
	s, err := c.open(ctx, "content.v1.Content/Write", frames)
	if err == nil {
		defer s.Close()
	}
	for err == nil {
		_, err = s.next()
	}
	_ = frames.Close()
	if writeErr := <-written; writeErr != nil && !errors.Is(writeErr, io.ErrClosedPipe) {
		return v1.Descriptor{}, writeErr
	}
	if blob.Digest.Hex == "" || !errors.Is(err, io.EOF) && !errors.Is(err, ErrAlreadyExists) {
		return v1.Descriptor{}, fmt.Errorf("add a blob: %w", err)
	}
	return blob, nil
}

func sendBlob(frames io.Writer, write func(io.Writer) error) (v1.Descriptor, error) {
	sender, sum := &blobSender{frames: frames, ref: "yurtadm-" + rand.Text()}, sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(sender, sum), maxDataSize)
	if err := write(buffered); err != nil {
		return v1.Descriptor{}, err
	}
	if err := buffered.Flush(); err != nil {
		return v1.Descriptor{}, err
	}
	blob := v1.Descriptor{Digest: image.HashDigest(sum), Size: sender.offset}
	return blob, sender.send(actionCommit, encodeString(writeRequestExpected, blob.Digest.String()))
}

// maxDataSize is far below gRPC's limit for a message.
const maxDataSize = 256 << 10

// blobSender encodes the data that is written to it as WriteContentRequests.
type blobSender struct {
	frames io.Writer
	ref    string
	offset int64
}

func (b *blobSender) Write(p []byte) (n int, _ error) {
	for data := range slices.Chunk(p, maxDataSize) {
		if err := b.send(actionWrite, grpcwire.EncodeField(writeRequestData, data)); err != nil {
			return n, err
		}
		n, b.offset = n+len(data), b.offset+int64(len(data))
	}
	return n, nil
}

func (b *blobSender) send(action uint64, field []byte) error {
	request := slices.Concat(grpcwire.EncodeVarint(writeRequestAction, action), encodeString(writeRequestRef, b.ref),
		grpcwire.EncodeVarint(writeRequestOffset, uint64(b.offset)), field)
	_, err := b.frames.Write(grpcwire.Frame(request))
	return err
}
