package share

import (
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

func TestAbandonedTransferTakesAReaderOnlyWhileItCommitsAWholeBlob(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "blob"))
	require.NoError(t, err)
	abandoned := newTransfer(v1.Descriptor{Size: 10}, file, 0, func() {})
	abandoned.leave()
	require.False(t, abandoned.addReader(), "bytes are missing")

	abandoned.update(func(p *progress) { p.written, p.trusted = 10, 10 })
	require.True(t, abandoned.addReader())
	abandoned.leave()
	abandoned.end(nil)
	require.False(t, abandoned.addReader(), "the file is closed")
}
