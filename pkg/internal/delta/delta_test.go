package delta_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
)

// The header is a magic string, one byte for the format's version, and the base's SHA-256.
const headerSize = len("yurtadm-delta\n") + 1 + 32

func newRandom(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

func randomBytes(random *rand.Rand, size int) []byte {
	data := make([]byte, 0, size+8)
	for len(data) < size {
		data = binary.LittleEndian.AppendUint64(data, random.Uint64())
	}
	return data[:size]
}

// edit inserts, deletes, repeats and changes ranges of up to 2,000 bytes.
func edit(random *rand.Rand, base []byte, edits int) []byte {
	data := slices.Clone(base)
	for range edits {
		start := random.IntN(len(data) + 1)
		end := min(len(data), start+random.IntN(2000))
		switch random.IntN(5) {
		case 0:
			data = slices.Insert(data, start, randomBytes(random, random.IntN(100))...)
		case 1:
			data = slices.Delete(data, start, end)
		case 2:
			data = slices.Insert(data, random.IntN(len(data)+1), slices.Clone(data[start:end])...)
		case 3:
			copy(data[start:end], bytes.Repeat([]byte{byte(random.IntN(2) * 255)}, end-start))
		default:
			moveAddresses(data[start:end], random.Uint32()>>random.IntN(32))
		}
	}
	return data
}

// moveAddresses adds distance to one 32-bit word in every 32 bytes, as when a rebuilt program's code has shifted.
func moveAddresses(data []byte, distance uint32) {
	for ; len(data) >= 32; data = data[32:] {
		binary.LittleEndian.PutUint32(data, binary.LittleEndian.Uint32(data)+distance)
	}
}

func sectionReaderOf(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func makeDelta(t testing.TB, base, target []byte) []byte {
	var made bytes.Buffer
	size, err := delta.Make(t.Context(), &made, sectionReaderOf(base), bytes.NewReader(target))
	require.NoError(t, err)
	require.EqualValues(t, len(target), size)
	return made.Bytes()
}

func apply(t *testing.T, base, made []byte, maxSize int) ([]byte, error) {
	var result bytes.Buffer
	err := delta.Apply(t.Context(), &result, sectionReaderOf(base), bytes.NewReader(made), int64(maxSize))
	require.LessOrEqual(t, result.Len(), maxSize)
	return result.Bytes(), err
}

func smallExample(t *testing.T) (base, target, made []byte) {
	random := newRandom(1)
	base = randomBytes(random, 20_000)
	target = edit(random, base, 10)
	return base, target, makeDelta(t, base, target)
}

func TestApplyRestoresTheTarget(t *testing.T) {
	sizes := []int{0, 1, 11, 12, 13, 4096, 70_000, 300_000, 2 << 20, 2<<20 + 5}
	for seed := range 40 {
		random := newRandom(seed)
		base := randomBytes(random, sizes[seed%len(sizes)])
		if seed%3 == 0 { // Repetitive data has many matches for each string.
			for i := range base {
				base[i] &= 1
			}
		}
		target := edit(random, base, seed/len(sizes)*15)
		if seed%7 == 6 {
			base, target = target, randomBytes(random, random.IntN(2)*5000)
		}
		result, err := apply(t, base, makeDelta(t, base, target), len(target))
		require.NoError(t, err, "seed %d", seed)
		require.True(t, bytes.Equal(target, result), "seed %d", seed)
	}
}

func TestMovedAddressesAndReorderedPartsCostFewBytes(t *testing.T) {
	base := randomBytes(newRandom(1), 10<<20)
	target := slices.Concat(base[7<<20+3:], []byte("inserted"), base[:7<<20])
	moveAddresses(target, 0x1f3c0)
	made := makeDelta(t, base, target)
	require.Less(t, len(made), 5000)
	result, err := apply(t, base, made, len(target))
	require.NoError(t, err)
	require.True(t, bytes.Equal(target, result))
}

func TestDeltaDoesNotDependOnHowTheTargetIsRead(t *testing.T) {
	base, target, made := smallExample(t)
	var again bytes.Buffer
	_, err := delta.Make(t.Context(), &again, sectionReaderOf(base), iotest.DataErrReader(iotest.OneByteReader(bytes.NewReader(target))))
	require.NoError(t, err)
	require.Equal(t, made, again.Bytes())
}

func TestTruncatedOrExtendedDeltaIsRejected(t *testing.T) {
	base, target, made := smallExample(t)
	for cut := 1; cut <= len(made); cut += 1 + cut/16 {
		_, err := apply(t, base, made[:len(made)-cut], len(target))
		require.ErrorIs(t, err, delta.ErrDamaged, "without %d bytes", cut)
		require.NotErrorIs(t, err, io.EOF)
	}
	_, err := apply(t, base, slices.Concat(made, made[headerSize:]), len(target))
	require.ErrorIs(t, err, delta.ErrDamaged)
}

func TestDamagedDeltaNeverGivesAWrongResult(t *testing.T) {
	base, target, made := smallExample(t)
	decoder, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer decoder.Close()
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	require.NoError(t, err)
	stream, err := decoder.DecodeAll(made[headerSize:], nil)
	require.NoError(t, err)
	rejected := 0
	for seed := range 200 {
		random := newRandom(seed)
		damage := func(data []byte, within int) []byte {
			data = slices.Clone(data)
			data[random.IntN(within)] ^= byte(1 + random.IntN(255))
			return data
		}
		bad := damage(made, len(made))
		if seed%2 == 0 { // zstd stops most damage before it reaches the copy commands, which come first in its stream.
			bad = encoder.EncodeAll(damage(stream, min(len(stream), 8+seed*2)), slices.Clone(made[:headerSize]))
		}
		if result, err := apply(t, base, bad, len(target)); err != nil {
			rejected++
		} else {
			require.True(t, bytes.Equal(target, result), "seed %d", seed)
		}
	}
	require.Greater(t, rejected, 180)
}

func TestWrongBaseIsRejectedBeforeAnythingIsWritten(t *testing.T) {
	base, target, made := smallExample(t)
	for _, wrong := range [][]byte{nil, base[1:], target, slices.Concat(base[:9], []byte{^base[9]}, base[10:])} {
		result, err := apply(t, wrong, made, len(target))
		require.ErrorIs(t, err, delta.ErrWrongBase)
		require.Empty(t, result)
	}
}

func TestResultOverTheLimitIsRejected(t *testing.T) {
	base, target, made := smallExample(t)
	_, err := apply(t, base, made, len(target)-1)
	require.ErrorIs(t, err, delta.ErrTooLarge)
}

func TestNewerFormatIsRejected(t *testing.T) {
	base, target, made := smallExample(t)
	made[headerSize-33]++
	_, err := apply(t, base, made, len(target))
	require.ErrorIs(t, err, delta.ErrFormat)
}

func TestMakeReportsReadErrorsAndCancellation(t *testing.T) {
	base, target, _ := smallExample(t)
	_, err := delta.Make(t.Context(), io.Discard, sectionReaderOf(base), io.MultiReader(bytes.NewReader(target), iotest.ErrReader(io.ErrUnexpectedEOF)))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	_, err = delta.Make(t.Context(), io.Discard, io.NewSectionReader(bytes.NewReader(base), 0, int64(len(base))+1), bytes.NewReader(target))
	require.ErrorContains(t, err, "read the base")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = delta.Make(ctx, io.Discard, sectionReaderOf(base), bytes.NewReader(target))
	require.ErrorIs(t, err, context.Canceled)
}

// repeated is an endless repetition of its bytes.
type repeated []byte

func (r repeated) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		n += copy(p[n:], r[(offset+int64(n))%int64(len(r)):])
	}
	return n, nil
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestMemoryIsBoundedForABaseLargerThanTheBound(t *testing.T) {
	random := newRandom(1)
	pattern := randomBytes(random, 1<<20)
	base := io.NewSectionReader(repeated(pattern), 0, delta.MakeMemory+1)
	target := io.NewSectionReader(repeated(edit(random, pattern, 100)), 0, 2*delta.ApplyMemory)
	made := bytes.NewBuffer(make([]byte, 0, 1<<20))
	require.Less(t, allocatedBy(func() {
		_, err := delta.Make(t.Context(), made, base, target)
		require.NoError(t, err)
	}), uint64(delta.MakeMemory))
	require.Less(t, allocatedBy(func() {
		require.NoError(t, delta.Apply(t.Context(), io.Discard, base, made, target.Size()))
	}), uint64(delta.ApplyMemory))
}
