package nodelease

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestOnlyRenewalsAreReportedAndOnlyOKIsASuccess(t *testing.T) {
	var reported []bool
	send := func(method, path string, status int, failure error) {
		observer := Observer{
			Next: roundTripFunc(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: status, Body: http.NoBody}, failure
			}),
			OnRenewal: func(succeeded bool) { reported = append(reported, succeeded) },
		}
		resp, err := observer.RoundTrip(httptest.NewRequest(method, path, nil))
		require.Equal(t, failure, err)
		require.NoError(t, resp.Body.Close())
	}
	send(http.MethodGet, PathPrefix+"box", http.StatusOK, nil)
	send(http.MethodPut, "/api/v1/nodes/box", http.StatusOK, nil)
	send(http.MethodPut, PathPrefix+"box", http.StatusOK, nil)
	send(http.MethodPut, PathPrefix+"box", http.StatusInternalServerError, nil)
	send(http.MethodPut, PathPrefix+"box", http.StatusOK, context.DeadlineExceeded)
	require.Equal(t, []bool{true, false, false}, reported)
}
