package layout

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
)

const (
	// zstdLevel is three times as fast as the best level, for 7% more bytes. With the default level, an edge node
	// would download over a third of the uncompressed size.
	zstdLevel = zstd.SpeedBetterCompression
	// compressCacheDir maps the digest of uncompressed data to its compressed blob. Its name must change with the
	// encoder's settings or version. Otherwise a warm and a cold cache would give different digests.
	compressCacheDir = "compressed/v2/"
)

// Compressed describes bytes before and after zstd. Neither descriptor has a media type.
type Compressed struct {
	Uncompressed, Blob v1.Descriptor
}

// Compress stores the output of write as a zstd blob. It calls write once to compute the digest, and again
// only if that data is not in the cache.
func (f Directory) Compress(write func(io.Writer) error) (Compressed, error) {
	plain, err := computeDescriptor(write)
	if err != nil {
		return Compressed{}, err
	}
	cacheFile := f.Path(compressCacheDir + plain.Digest.Hex)
	var blob v1.Descriptor
	if data, err := os.ReadFile(cacheFile); err == nil && json.Unmarshal(data, &blob) == nil && f.Has(blob) {
		return Compressed{Uncompressed: plain, Blob: blob}, nil
	}
	blob, err = f.Add(func(w io.Writer) error { return compress(w, write, plain.Digest) })
	if err != nil {
		return Compressed{}, err
	}
	err = WriteFile(cacheFile, func(w io.Writer) error { return json.NewEncoder(w).Encode(blob) })
	return Compressed{Uncompressed: plain, Blob: blob}, err
}

// NewEncoder returns the compressor that Compress uses. Archives with deltas rely on its exact output.
func NewEncoder(w io.Writer) (*zstd.Encoder, error) {
	return zstd.NewWriter(w, zstd.WithEncoderLevel(zstdLevel), zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
}

func compress(w io.Writer, write func(io.Writer) error, want v1.Hash) error {
	encoder, err := NewEncoder(w)
	if err != nil {
		return err
	}
	defer encoder.Close()
	got, err := computeDescriptor(func(hashed io.Writer) error { return write(io.MultiWriter(encoder, hashed)) })
	if err != nil {
		return err
	}
	if got.Digest != want {
		return fmt.Errorf("the input changed while it was read, from %s to %s", want, got.Digest)
	}
	return encoder.Close()
}
