package nodetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

// Version returns 200 kB that do not compress. The versions of one seed differ in a few bytes.
func Version(seed byte, version int) []byte {
	data := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return slices.Insert(data, 1000*version, fmt.Appendf(nil, "version %d", version)...)
}

// Zstd compresses data.
func Zstd(t *testing.T, data []byte) []byte {
	t.Helper()
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	require.NoError(t, err)
	return encoder.EncodeAll(data, nil)
}
