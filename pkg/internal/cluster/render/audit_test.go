package render

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"sigs.k8s.io/yaml"
)

func TestAuditPolicyLogsPeopleAndNoRoutineTraffic(t *testing.T) {
	text, err := yaml.Marshal(AuditPolicy())
	require.NoError(t, err)
	loaded, err := policy.LoadPolicyFromBytes(text)
	require.NoError(t, err)
	evaluator := policy.NewPolicyRuleEvaluator(loaded)
	// A request is "VERB /PATH" or "VERB RESOURCE[.GROUP][/SUBRESOURCE]".
	expect := func(level audit.Level, users []user.DefaultInfo, requests ...string) {
		t.Helper()
		for _, who := range users {
			for _, request := range requests {
				verb, target, _ := strings.Cut(request, " ")
				attributes := authorizer.AttributesRecord{User: &who, Verb: verb, Path: target, ResourceRequest: target[0] != '/'}
				target, attributes.Subresource, _ = strings.Cut(target, "/")
				attributes.Resource, attributes.APIGroup, _ = strings.Cut(target, ".")
				config := evaluator.EvaluatePolicyRule(attributes)
				assert.Equal(t, level, config.Level, "%s: %s", who.Name, request)
				assert.Contains(t, config.OmitStages, audit.StageRequestReceived)
			}
		}
	}
	account := func(namespace, name string) user.DefaultInfo {
		return user.DefaultInfo{Name: "system:serviceaccount:" + namespace + ":" + name, Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace}}
	}
	people := []user.DefaultInfo{
		{Name: "kubernetes-admin", Groups: []string{"kubeadm:cluster-admins"}}, {Name: "kubernetes-super-admin", Groups: []string{"system:masters"}},
		{Name: "oidc:alice@example.com"}, {Name: "system:anonymous"}, account("yurtadm-users", "bob"), account("ci", "deploy"), account("kube-system", "ci"),
	}
	components := []user.DefaultInfo{
		{Name: "system:node:edge-7", Groups: []string{"system:nodes"}}, {Name: "system:apiserver", Groups: []string{"system:masters"}},
		{Name: "system:kube-controller-manager"}, {Name: "system:kube-scheduler"},
		account("kube-system", "daemon-set-controller"), account("kube-system", "node-controller"), account("kube-system", "yurt-daemon-controller"),
	}
	mayHoldSecrets := []string{
		"create secrets", "update secrets", "patch secrets", "delete secrets", "get secrets", "list secrets", "watch secrets",
		"create configmaps", "patch configmaps", "create serviceaccounts/token", "create tokenreviews.authentication.k8s.io",
		"create certificatesigningrequests.certificates.k8s.io", "update certificatesigningrequests.certificates.k8s.io/approval",
		"create pods", "patch pods/status", "patch nodes/status", "deletecollection pods", "update uniteddaemonsets.apps.yurtadm.io",
	}
	routine := []string{
		"get /readyz", "get /livez", "get /healthz", "get /version", "list pods", "watch nodes", "get configmaps", "watch endpointslices.discovery.k8s.io",
		"update leases.coordination.k8s.io", "create events", "patch events.events.k8s.io", "create selfsubjectreviews.authentication.k8s.io",
	}
	reviews, roles := "create subjectaccessreviews.authorization.k8s.io", "create clusterrolebindings.rbac.authorization.k8s.io"

	expect(audit.LevelMetadata, people, mayHoldSecrets...)
	expect(audit.LevelMetadata, people, "delete leases.coordination.k8s.io", "deletecollection events")
	expect(audit.LevelRequest, people, roles)
	expect(audit.LevelRequestResponse, people, reviews)
	expect(audit.LevelNone, people, routine...)
	expect(audit.LevelNone, components, mayHoldSecrets...)
	expect(audit.LevelNone, components, append(routine, reviews, roles)...)
	expect(audit.LevelMetadata, append(people, components...), "create pods/exec", "get pods/exec", "get pods/attach", "create pods/portforward")
}
