package delta

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"math/bits"
)

const (
	// keySize is the length of the strings that the index finds.
	keySize = 12
	// An entry of the index has a sample's number in its low sampleBits, and more bits of the key's hash in the others.
	// Those reject most false matches without a read of the base.
	sampleBits = 23
	sampleMask = 1<<sampleBits - 1
	minStride  = 4
)

// index finds strings in the base. Its size is limited, so it samples a larger base at a larger stride, and then finds
// only longer matches.
type index struct {
	entries []uint32
	stride  int64
	shift   int // from a hash to its entry
}

// newIndex reads the base once, and also returns its SHA-256.
func newIndex(ctx context.Context, base *io.SectionReader) (index, []byte, error) {
	stride := max(minStride, base.Size()/(sampleMask-1)+1)
	tableBits := min(sampleBits, bits.Len64(uint64(base.Size()/stride))+1)
	x := index{entries: make([]uint32, 1<<tableBits), stride: stride, shift: 64 - tableBits}
	sum := sha256.New()
	const step = 256 << 10
	buffer := make([]byte, step+keySize)
	for start, sample := int64(0), int64(0); start < base.Size(); start += step {
		if err := ctx.Err(); err != nil {
			return index{}, nil, err
		}
		data := buffer[:min(int64(len(buffer)), base.Size()-start)]
		if err := readAt(base, data, start); err != nil {
			return index{}, nil, err
		}
		sum.Write(data[:min(step, len(data))])
		for ; sample*stride-start+keySize <= int64(len(data)); sample++ {
			if entry, check := x.locate(data[sample*stride-start:]); *entry == 0 {
				*entry = check | uint32(sample+1)
			}
		}
	}
	return x, sum.Sum(nil), nil
}

func (x *index) locate(key []byte) (entry *uint32, check uint32) {
	hash := binary.LittleEndian.Uint64(key) * 0x9e3779b97f4a7c15
	hash = (hash ^ hash>>32 ^ uint64(binary.LittleEndian.Uint32(key[8:]))) * 0xff51afd7ed558ccd
	return &x.entries[hash>>x.shift], uint32(hash>>8) &^ sampleMask
}

// find returns a position at which the base probably has the first keySize bytes of key.
func (x *index) find(key []byte) (position int64, found bool) {
	entry, check := x.locate(key)
	return (int64(*entry&sampleMask) - 1) * x.stride, *entry != 0 && *entry&^sampleMask == check
}

// readAt fills p, and ignores an io.EOF that comes with the last byte.
func readAt(r io.ReaderAt, p []byte, offset int64) error {
	if n, err := r.ReadAt(p, offset); n < len(p) {
		return err
	}
	return nil
}
