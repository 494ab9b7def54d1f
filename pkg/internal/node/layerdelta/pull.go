package layerdelta

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/delta/lookup"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/node/containerd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

// pull prepares one pull.
type pull struct {
	*Unpacker
	leased   containerd.Client // Its containerd lease keeps what it adds from being garbage-collected.
	name     string
	versions []platformImage // The other versions of the image that the node already has.
}

// missingLayer is a layer without a snapshot.
type missingLayer struct {
	layer
	parent containerd.Snapshot
	// local is a blob in containerd with the layer's content, if there is one.
	local v1.Descriptor
}

func (p *pull) run(ctx context.Context, name imageName, snapshotter string) error {
	root, err := p.Mirror.resolve(ctx, name)
	if err != nil {
		return mapNotExistToNotInStore(err)
	}
	target, err := loadImage(root, func(digest v1.Hash) ([]byte, error) { return p.fetchDocument(ctx, digest) })
	if err != nil {
		return mapNotExistToNotInStore(err)
	}
	// waiting has the layers that containerd can download itself, unless a layer above them needs their snapshots first.
	var waiting []missingLayer
	snapshot := containerd.Snapshot{Snapshotter: snapshotter}
	for i, current := range target.layers {
		missing := missingLayer{layer: current, parent: snapshot}
		snapshot = snapshot.Child(current.diffID)
		if exists, err := p.leased.HasSnapshot(ctx, snapshot); err != nil {
			return err
		} else if exists {
			continue
		}
		if missing.local, err = p.leased.FindLayer(ctx, current.diffID); errors.Is(err, containerd.ErrNotFound) {
			if err = nil; isWorthRebuilding(current, waiting) {
				missing.local, err = p.rebuild(ctx, target, i)
			}
		}
		// Each of the remaining layers would wait as long.
		if errors.Is(err, lookup.ErrUnavailable) || errors.Is(err, lookup.ErrBusy) || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		} else if err != nil {
			p.Log.Warn("cannot use a delta, so the whole layer is downloaded", "image", p.name, "layer", current.blob.Digest.String(), "cause", err)
		}
		waiting = append(waiting, missing)
		if missing.local.Digest.Hex == "" || missing.local.Digest == current.blob.Digest {
			continue
		}
		if err := p.unpack(ctx, waiting); err != nil {
			return err
		}
		waiting = nil
	}
	return nil
}

// isWorthRebuilding is false above much larger layers that have no delta. Those would have to be downloaded here, and only
// containerd's own download resumes after a power failure.
func isWorthRebuilding(l layer, below []missingLayer) bool {
	const cheapToRepeat = 32 << 20
	var whole int64
	for _, missing := range below {
		if missing.local.Digest.Hex == "" {
			whole += missing.blob.Size
		}
	}
	return whole <= max(cheapToRepeat, l.blob.Size)
}

// fetchDocument adds a downloaded manifest or config to containerd, so that the pull does not download it again.
func (p *pull) fetchDocument(ctx context.Context, digest v1.Hash) ([]byte, error) {
	if data, err := readDocument(ctx, p.leased, digest); err == nil {
		return data, nil
	}
	data, err := readDocument(ctx, p.Mirror, digest)
	if err != nil {
		return nil, err
	}
	_, err = p.leased.AddBlob(ctx, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
	return data, err
}

func (p *pull) unpack(ctx context.Context, layers []missingLayer) (err error) {
	for _, l := range layers {
		if l.local.Digest.Hex == "" {
			if l.local, err = p.leased.AddBlob(ctx, func(w io.Writer) error { return image.CopyBlob(ctx, w, p.Mirror, l.blob) }); err != nil {
				return err
			}
		}
		if err := p.leased.Unpack(ctx, l.parent, l.local, l.diffID); err != nil {
			return err
		}
	}
	return nil
}

// rebuild adds a blob with a layer's content to containerd. It returns an empty descriptor if there is no delta.
func (p *pull) rebuild(ctx context.Context, target platformImage, index int) (v1.Descriptor, error) {
	wanted := target.layers[index]
	var bases []v1.Hash
	localBlobs := map[v1.Hash]v1.Descriptor{}
	for _, version := range p.versions {
		base, found := predecessor(target, index, version)
		if _, known := localBlobs[base.blob.Digest]; !found || known {
			continue
		}
		if local, err := p.leased.FindLayer(ctx, base.diffID); err == nil {
			bases, localBlobs[base.blob.Digest] = append(bases, base.blob.Digest), local
		}
	}
	answer, err := lookup.Client(p.Mirror).Find(ctx, wanted.blob, bases)
	if err != nil || answer.Status != lookup.Ready {
		return v1.Descriptor{}, err
	}
	if err := os.MkdirAll(p.TempDir, 0o700); err != nil {
		return v1.Descriptor{}, err
	}
	space, err := durable.MaxTempFileSize(p.TempDir)
	if err != nil {
		return v1.Descriptor{}, err
	}
	// The base is usually about as large as the result.
	if answer.Size+answer.ContentSize > space {
		return v1.Descriptor{}, fmt.Errorf("%s has room for %d bytes, and the layer has %d", p.TempDir, space, answer.ContentSize)
	}
	downloaded, err := delta.NewTempFile(p.TempDir, answer.Size, func(w io.Writer) error { return image.CopyBlob(ctx, w, p.Mirror, answer.Blob()) })
	if err != nil {
		return v1.Descriptor{}, fmt.Errorf("download the delta: %w", err)
	}
	defer downloaded.Close()

	p.applying.Lock()
	defer p.applying.Unlock()
	defer debug.FreeOSMemory() // An idle process would keep the memory for minutes.
	base, err := p.decompress(ctx, localBlobs[answer.Base], space)
	if err != nil {
		return v1.Descriptor{}, fmt.Errorf("decompress the base into %s: %w", p.TempDir, err)
	}
	defer base.Close()
	rebuilt, err := p.addLayer(ctx, wanted.diffID, func(w io.Writer) error {
		return delta.Apply(ctx, w, base.SectionReader, downloaded, answer.ContentSize)
	})
	if err == nil {
		p.Log.Info("rebuilt a layer from a delta", "image", p.name, "layer", wanted.blob.Digest.String(), "bytes", answer.Size, "wholeBytes", wanted.blob.Size)
	}
	return rebuilt, err
}

func (p *pull) decompress(ctx context.Context, local v1.Descriptor, maxSize int64) (*delta.TempFile, error) {
	blob, err := image.OpenBlob(ctx, p.leased, local)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	return delta.DecompressToFile(p.TempDir, maxSize, blob)
}

// addLayer compresses the content, because the blob stays on the disk as the base for the next version.
func (p *pull) addLayer(ctx context.Context, diffID v1.Hash, write func(io.Writer) error) (v1.Descriptor, error) {
	return p.leased.AddBlob(ctx, func(w io.Writer) error {
		encoder, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		sum := sha256.New()
		if err := write(io.MultiWriter(encoder, sum)); err != nil {
			return err
		}
		if got := image.HashDigest(sum); got != diffID {
			return fmt.Errorf("the rebuilt layer has the digest %s, expected %s", got, diffID)
		}
		return encoder.Close()
	})
}
