package registry

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// instantStore answers every request with that many bytes, without a network.
type instantStore int

func (s instantStore) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(make([]byte, s)))}, nil
}

// The clock of synctest is simulated, so the durations are exact.
func TestParallelDownloadsShareOneLimitAndNoneStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, downloads, bytesPerSecond = 200_000, 8, 12_500
		remote := &Remote{
			Stores: func() []nodeconfig.Endpoint { return []nodeconfig.Endpoint{{Host: "store", Port: 1}} }, Transport: instantStore(size),
			StallTimeout: time.Second, Limiter: NewLimiter(),
		}
		downloadAll := func() time.Duration {
			start := time.Now()
			var wg sync.WaitGroup
			for range downloads {
				wg.Go(func() {
					blob, buffer := remote.OpenBlob(t.Context(), v1.Descriptor{Size: size}), make([]byte, 1<<20)
					defer blob.Close()
					for read := 0; read < size; {
						before := time.Now()
						n, err := blob.Read(buffer)
						if read += n; !assert.NoError(t, err) || !assert.Less(t, time.Since(before), time.Second) {
							return
						}
					}
				})
			}
			wg.Wait()
			return time.Since(start)
		}
		remote.Limiter.Set(bytesPerSecond)
		require.InEpsilon(t, size*downloads/bytesPerSecond, downloadAll().Seconds(), 0.03)
		remote.Limiter.Set(0)
		require.Zero(t, downloadAll())
	})
}
