package delta

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// Make writes the delta from base to target, and returns the target's size. The same input always gives the same
// delta. It allocates at most MakeMemory.
func Make(ctx context.Context, w io.Writer, base *io.SectionReader, target io.Reader) (int64, error) {
	x, baseSum, err := newIndex(ctx, base)
	if err != nil {
		return 0, fmt.Errorf("read the base: %w", err)
	}
	if _, err := w.Write(slices.Concat([]byte(magic), []byte{Format}, baseSum)); err != nil {
		return 0, err
	}
	stream, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(zstdWindow),
		zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false))
	if err != nil {
		return 0, err
	}
	m := &matcher{index: x, base: newPageCache(base)}
	for _, section := range m.out.inOrder() {
		*section = make([]byte, 0, maxChunkSize)
	}
	sum, buffer, size := sha256.New(), make([]byte, maxChunkSize), int64(0)
	for ended := false; !ended; {
		var chunk []byte
		chunk, ended, err = readChunk(target, buffer)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return 0, fmt.Errorf("read the target: %w", err)
		}
		if len(chunk) == 0 {
			break
		}
		sum.Write(chunk)
		size += int64(len(chunk))
		encoded := m.encode(chunk)
		if m.base.err != nil {
			return 0, fmt.Errorf("read the base: %w", m.base.err)
		}
		if err := writeChunk(stream, len(chunk), encoded); err != nil {
			return 0, err
		}
	}
	const endOfChunks = 0
	if _, err := stream.Write(sum.Sum([]byte{endOfChunks})); err != nil {
		return 0, err
	}
	return size, stream.Close()
}

// readChunk is not io.ReadFull, whose error for a last, short chunk is also that of a truncated, compressed target.
func readChunk(r io.Reader, buffer []byte) (chunk []byte, ended bool, err error) {
	size := 0
	for size < len(buffer) && err == nil {
		var n int
		n, err = r.Read(buffer[size:])
		size += n
	}
	if err == io.EOF {
		return buffer[:size], true, nil
	}
	return buffer[:size], false, err
}

// writeChunk writes a chunk's size, and then each section of its encoding (such as the literals) after its length.
func writeChunk(stream *zstd.Encoder, size int, s *sections) error {
	numbers := binary.AppendUvarint(nil, uint64(size))
	for _, section := range s.inOrder() {
		if _, err := stream.Write(binary.AppendUvarint(numbers, uint64(len(*section)))); err != nil {
			return err
		}
		numbers = numbers[:0]
		if _, err := stream.Write(*section); err != nil {
			return err
		}
		// A flush ends the zstd block, so that a section that is worth it gets its own entropy tables.
		if len(*section) > 1<<10 {
			if err := stream.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}
