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
	// level takes a third of the best level's time for 7% more bytes, and the default would leave an
	// edge node with over a third of the unpacked size to fetch.
	level = zstd.SpeedBetterCompression
	// recipes is the folder that remembers which blob some bytes compress to. Its name must change
	// with the encoder's settings or version, or a warm cache and a cold one would give different digests.
	recipes = "compressed/v2/"
)

// Compressed describes bytes before and after zstd. Neither descriptor has a media type.
type Compressed struct {
	Plain, Blob v1.Descriptor
}

// Compress keeps what write produces as a zstd blob. It calls write once to learn the digest, and
// again only if the folder has not compressed those bytes before.
func (f Folder) Compress(write func(io.Writer) error) (Compressed, error) {
	plain, err := measure(write)
	if err != nil {
		return Compressed{}, err
	}
	recipe := f.Path(recipes + plain.Digest.Hex)
	var blob v1.Descriptor
	if data, err := os.ReadFile(recipe); err == nil && json.Unmarshal(data, &blob) == nil && f.Has(blob) {
		return Compressed{Plain: plain, Blob: blob}, nil
	}
	blob, err = f.Add(func(w io.Writer) error { return compress(w, write, plain.Digest) })
	if err != nil {
		return Compressed{}, err
	}
	err = WriteFile(recipe, func(w io.Writer) error { return json.NewEncoder(w).Encode(blob) })
	return Compressed{Plain: plain, Blob: blob}, err
}

func compress(w io.Writer, write func(io.Writer) error, want v1.Hash) error {
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
	if err != nil {
		return err
	}
	defer encoder.Close()
	got, err := measure(func(hashed io.Writer) error { return write(io.MultiWriter(encoder, hashed)) })
	if err != nil {
		return err
	}
	if got.Digest != want {
		return fmt.Errorf("the input changed while it was read, from %s to %s", want, got.Digest)
	}
	return encoder.Close()
}
