package delta_test

import (
	"bytes"
	"flag"
	"io"
	"os"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
)

// benchmarkInput returns the two files that follow -args, or else generated data.
func benchmarkInput(b *testing.B) (base, target []byte) {
	if flag.NArg() != 2 {
		random := newRandom(1)
		base = randomBytes(random, 16<<20)
		return base, edit(random, base, 200)
	}
	base, err := os.ReadFile(flag.Arg(0))
	require.NoError(b, err)
	target, err = os.ReadFile(flag.Arg(1))
	require.NoError(b, err)
	return base, target
}

func zstdSize(b *testing.B, data []byte, options ...zstd.EOption) float64 {
	encoder, err := zstd.NewWriter(nil, append(options, zstd.WithEncoderConcurrency(1))...)
	require.NoError(b, err)
	return float64(len(encoder.EncodeAll(data, nil)))
}

func BenchmarkMake(b *testing.B) {
	base, target := benchmarkInput(b)
	b.SetBytes(int64(len(target)))
	b.ReportAllocs()
	var made []byte
	for b.Loop() {
		made = makeDelta(b, base, target)
	}
	b.ReportMetric(float64(len(made)), "delta-bytes")
	b.ReportMetric(zstdSize(b, target, zstd.WithEncoderLevel(zstd.SpeedBetterCompression)), "whole-bytes")
}

func BenchmarkApply(b *testing.B) {
	base, target := benchmarkInput(b)
	made := makeDelta(b, base, target)
	b.SetBytes(int64(len(target)))
	b.ReportAllocs()
	for b.Loop() {
		require.NoError(b, delta.Apply(b.Context(), io.Discard, sectionReaderOf(base), bytes.NewReader(made), int64(len(target))))
	}
}

// BenchmarkZstdDictionary measures the alternative to this package.
func BenchmarkZstdDictionary(b *testing.B) {
	base, target := benchmarkInput(b)
	b.SetBytes(int64(len(target)))
	b.ReportAllocs()
	var size float64
	for b.Loop() {
		size = zstdSize(b, target, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(256<<20), zstd.WithEncoderDictRaw(1, base))
	}
	b.ReportMetric(size, "delta-bytes")
}
