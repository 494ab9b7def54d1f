// Package delta makes and applies binary deltas, in an amount of memory that does not depend on the files' sizes.
//
// A recompiled program differs from its previous version in millions of addresses, so few long strings match exactly.
// Like bsdiff, a delta therefore copies ranges that match approximately, and then corrects the bytes that differ. A
// compressor with the base as its dictionary gives larger deltas, and needs the whole base in memory.
package delta

import (
	"crypto/sha256"
	"errors"
)

// A delta is: magic, the byte Format, the base's SHA-256, and one zstd stream. The stream has chunks, then a zero,
// then the target's SHA-256. A chunk is its size in the target, then the four sections, each after its size. All
// numbers are varints.
const (
	magic = "yurtadm-delta\n"
	// Format is the version of the deltas that this package makes and applies.
	Format     = 1
	headerSize = len(magic) + 1 + sha256.Size

	// maxChunkSize limits a chunk's size in the target, and the size of each section.
	maxChunkSize = 2 << 20
	zstdWindow   = 4 << 20
)

// The memory that one call allocates at most, in bytes.
const (
	MakeMemory  = 128 << 20
	ApplyMemory = 24 << 20
)

// The reasons why a delta cannot be applied.
var (
	ErrDamaged   = errors.New("the delta is damaged")
	ErrWrongBase = errors.New("the delta was made from another base")
	ErrFormat    = errors.New("the delta needs a newer yurtadm")
	ErrTooLarge  = errors.New("the content exceeds the size limit")
)

// sections encode one chunk. They are separate because similar data compresses better together.
type sections struct {
	// commands has three numbers for each range: how far to seek in the base, how many bytes to copy from there,
	// and how many literals follow those.
	commands []byte
	literals []byte
	// gaps has the distance from each corrected position of the chunk to the next, and corrections the value to add there.
	gaps, corrections []byte
}

func (s *sections) inOrder() [4]*[]byte {
	return [4]*[]byte{&s.commands, &s.literals, &s.gaps, &s.corrections}
}

// addCorrection returns the corrected byte, and the carry for the next byte. With a signed correction and a carry, all
// little-endian addresses that moved by the same distance get the same corrections, which compress well.
func addCorrection(base byte, correction int8, carry int) (corrected byte, nextCarry int) {
	sum := int(base) + int(correction) + carry
	return byte(sum), sum >> 8
}
