package nodelease

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func respond(status int) *http.Response {
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader("{}"))}
}

func TestManagedFieldsAreClearedOnceTheLeaseExistsAndThenHourly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cleared atomic.Int64
		created := time.Now().Add(10 * time.Second)
		go ClearManagedFields(t.Context(), watch.Client{URL: "https://api", Transport: roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if time.Now().Before(created) {
				return respond(http.StatusNotFound), nil
			}
			body, err := io.ReadAll(req.Body)
			assert.Equal(t, "PATCH "+leasesPath+`box {"metadata":{"managedFields":[{}]}}`, req.Method+" "+req.URL.Path+" "+string(body))
			cleared.Add(1)
			return respond(http.StatusOK), err
		})}, "box")

		time.Sleep(time.Minute)
		require.EqualValues(t, 1, cleared.Load())
		time.Sleep(time.Hour)
		require.EqualValues(t, 2, cleared.Load())
	})
}
