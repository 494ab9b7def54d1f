package render

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	audit "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// AuditPolicy returns the API server's audit policy. The first rule that matches a request decides. A rule cannot match
// on impersonation: it sees the user who impersonates, and the event then names both.
//
// A change to the policy restarts the API servers of existing clusters.
func AuditPolicy() *audit.Policy {
	writes := []string{"create", "update", "patch", "delete", "deletecollection"}
	resources := func(group string, names ...string) audit.GroupResources {
		return audit.GroupResources{Group: group, Resources: names}
	}
	return &audit.Policy{
		TypeMeta:          metav1.TypeMeta{APIVersion: audit.SchemeGroupVersion.String(), Kind: "Policy"},
		OmitStages:        []audit.Stage{audit.StageRequestReceived},
		OmitManagedFields: true,
		Rules: []audit.PolicyRule{
			// A WebSocket starts with a get, so these rules have no verbs. No component does this routinely.
			{Level: audit.LevelMetadata, Resources: []audit.GroupResources{resources("", "pods/exec", "pods/attach", "pods/portforward")}},
			{Level: audit.LevelNone, UserGroups: []string{user.NodesGroup}},
			{Level: audit.LevelNone, Users: controlPlaneUsers()},
			{Level: audit.LevelNone, Verbs: []string{"create", "update", "patch"}, Resources: []audit.GroupResources{
				resources("", "events"), resources("events.k8s.io", "events"), resources("coordination.k8s.io", "leases"),
				resources("authentication.k8s.io", "selfsubjectreviews"), resources("authorization.k8s.io", "selfsubjectaccessreviews", "selfsubjectrulesreviews"),
			}},
			// Only these bodies are logged. Any other may hold a secret, such as a password in a pod's environment.
			{Level: audit.LevelRequestResponse, Verbs: writes, Resources: []audit.GroupResources{resources("authorization.k8s.io", "subjectaccessreviews", "localsubjectaccessreviews")}},
			{Level: audit.LevelRequest, Verbs: writes, Resources: []audit.GroupResources{resources("rbac.authorization.k8s.io")}},
			{Level: audit.LevelMetadata, Resources: []audit.GroupResources{resources("", "secrets")}},
			{Level: audit.LevelMetadata, Verbs: writes},
			{Level: audit.LevelNone},
		},
	}
}

// controlPlaneUsers names each controller's ServiceAccount. The group of kube-system's ServiceAccounts would be shorter,
// but would also hide a CI job whose account is there.
func controlPlaneUsers() []string {
	accounts := []string{
		addon.Name, // the daemon controller
		"attachdetach-controller", "bootstrap-signer", "certificate-controller", "clusterrole-aggregation-controller",
		"cronjob-controller", "daemon-set-controller", "deployment-controller", "device-taint-eviction-controller",
		"disruption-controller", "endpoint-controller", "endpointslice-controller", "endpointslicemirroring-controller",
		"ephemeral-volume-controller", "expand-controller", "generic-garbage-collector", "horizontal-pod-autoscaler",
		"job-controller", "legacy-service-account-token-cleaner", "namespace-controller", "node-controller",
		"persistent-volume-binder", "pod-garbage-collector", "pv-protection-controller", "pvc-protection-controller",
		"replicaset-controller", "replication-controller", "resource-claim-controller", "resourcequota-controller",
		"root-ca-cert-publisher", "service-account-controller", "service-cidrs-controller", "statefulset-controller",
		"token-cleaner", "ttl-after-finished-controller", "ttl-controller", "validatingadmissionpolicy-status-controller",
		"volumeattributesclass-protection-controller", "kube-apiserver-serving-clustertrustbundle-publisher",
		"podcertificaterequestcleaner", "storage-version-garbage-collector", "storage-version-migrator-controller",
	}
	return slices.Concat(
		[]string{user.APIServerUser, user.KubeControllerManager, user.KubeScheduler},
		lists.Map(accounts, func(name string) string { return serviceaccount.MakeUsername(metav1.NamespaceSystem, name) }),
	)
}
