package kube

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyRequestsThatStoreSomethingAreChanges(t *testing.T) {
	for request, want := range map[string]bool{
		"POST /api/v1/namespaces/kube-system/secrets":          true,
		"DELETE /api/v1/namespaces/token/secrets/token":        true,
		"POST /api/v1/namespaces/shop/pods/till/eviction":      true,
		"PATCH /apis/apps.openyurt.io/v1beta2/nodepools/proxy": true,
		"GET /api/v1/nodes":                                                false,
		"PATCH /api/v1/nodes/one?dryRun=All":                               false,
		"POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews":      false,
		"PUT /prefix/apis/coordination.k8s.io/v1/namespaces/a/leases/lock": false,
		"POST /api/v1/namespaces/a/serviceaccounts/b/token":                false,
		"POST /api/v1/namespaces/a/services/b/proxy/upgrade":               false,
	} {
		method, path, _ := strings.Cut(request, " ")
		require.Equal(t, want, changesObject(httptest.NewRequest(method, path, nil)), request)
	}
}
