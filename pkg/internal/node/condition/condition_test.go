package condition

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestTheNodesConditionIsWrittenOnlyIfItDiffers(t *testing.T) {
	const ready, reported = `{"type": "Ready"}`, `{"type": "LoopbackPortFilterProblem", "reason": "NoFilter", "message": "no tc"}`
	var none Problem
	noFilter := Problem{Reason: nodeconfig.FilterMissing, Cause: "no tc"}
	// report returns the patch that a Node with the given condition gets. If condition is "", the Node does not exist.
	report := func(condition string, problem Problem) (string, error) {
		patches := make(chan string, 1)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch request := r.Method + " " + r.URL.Path + " " + r.Header.Get("Content-Type"); {
			case request == "GET /api/v1/nodes/till " && condition != "":
				fmt.Fprintf(w, `{"status": {"conditions": [%s]}}`, condition)
			case request == "PATCH /api/v1/nodes/till/status application/strategic-merge-patch+json":
				body, _ := io.ReadAll(r.Body)
				patches <- string(body)
			default:
				http.NotFound(w, r)
			}
		}))
		err := set(t.Context(), watch.Client{URL: server.URL, Transport: server.Client().Transport}, "till", nodeconfig.PortFilterCondition, problem)
		server.Close()
		close(patches)
		return <-patches, err
	}
	for _, test := range []struct {
		condition string
		problem   Problem
		want      string
	}{
		{ready, none, `^$`},
		{"", none, `^$`},
		{reported, noFilter, `^$`},
		{ready, noFilter, `^{"status":{"conditions":\[{"type":"LoopbackPortFilterProblem","status":"True","reason":"NoFilter","message":"no tc","lastTransitionTime":"[^"]+Z"}]}}$`},
		{reported, none, `^{"status":{"conditions":\[{"type":"LoopbackPortFilterProblem","\$patch":"delete"}]}}$`},
	} {
		patch, err := report(test.condition, test.problem)
		require.NoError(t, err)
		require.Regexp(t, test.want, patch)
	}
	_, err := report("", noFilter)
	require.ErrorIs(t, err, watch.ErrNotFound, "a problem must be reported once the Node is there")
}
