package addon_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func renderDocuments(t *testing.T, options addon.Options) []string {
	manifest, err := addon.Manifest(options)
	require.NoError(t, err)
	return strings.Split(string(manifest), "\n---\n")
}

func renderPodSpec(t *testing.T, options addon.Options) corev1.PodSpec {
	all := renderDocuments(t, options)
	var deployment appsv1.Deployment
	require.NoError(t, yaml.UnmarshalStrict([]byte(all[len(all)-1]), &deployment))
	require.Equal(t, addon.Name, deployment.Name)
	return deployment.Spec.Template.Spec
}

// NodeLocalAPI is set in yurtadm's own clusters, where the controller reaches the API through its host's load balancer.
func TestNodeLocalAPIAllowsTwoReplicasOnOneHostWithoutPodNetwork(t *testing.T) {
	pod := renderPodSpec(t, addon.Options{NodeLocalAPI: true})
	container := pod.Containers[0]
	require.True(t, pod.HostNetwork)
	require.Empty(t, container.Ports, "the scheduler would not place both replicas on one host")
	require.Contains(t, container.Args, "--health-address=0")
	require.Contains(t, strings.Join(container.Args, " "), "--metrics-address=127.0.0.1:")
	require.Contains(t, container.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: strconv.Itoa(nodeconfig.BalancerPort)})
	require.Contains(t, pod.Tolerations, corev1.Toleration{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists})
	require.Equal(t, addon.DefaultImage(), container.Image)
}

func TestWithoutNodeLocalAPIControllerIsOrdinaryPod(t *testing.T) {
	pod := renderPodSpec(t, addon.Options{Image: "example.com:5000/controller:1", PauseImage: "example.com/pause:3"})
	require.False(t, pod.HostNetwork)
	require.NotContains(t, pod.NodeSelector, "node-role.kubernetes.io/control-plane")
	require.Equal(t, "example.com:5000/controller:1", pod.Containers[0].Image)
	require.Contains(t, pod.Containers[0].Args, "--pause-image=example.com/pause:3")
}

func TestEdgeControllersRunOnlyInYurtadmClusters(t *testing.T) {
	own, foreign := addon.Options{NodeLocalAPI: true}, addon.Options{NodePools: true}
	require.Contains(t, renderPodSpec(t, own).Containers[0].Args, "--edge")
	require.NotContains(t, renderPodSpec(t, foreign).Containers[0].Args, "--edge")
	for _, name := range []string{
		nodeconfig.JoinGroup, nodeconfig.NodesConfigMap, nodeconfig.RevokedNodesConfigMap,
		nodeconfig.SiteLabel, nodeconfig.ManagedProgramsLabel, nodeconfig.JoinPublicKeyHashAnnotation, "[" + nodeconfig.ProgramsDaemon + "]", "certificatesigningrequests",
	} {
		require.Contains(t, strings.Join(renderDocuments(t, own), ""), name)
		require.NotContains(t, strings.Join(renderDocuments(t, foreign), ""), name)
	}
}

func TestInvalidImageNameIsRejected(t *testing.T) {
	for _, options := range []addon.Options{{Image: "a\nb: c"}, {PauseImage: "UPPER:1"}} {
		_, err := addon.Manifest(options)
		require.ErrorContains(t, err, "is not an image name")
	}
}

func TestEveryDocumentFitsKubectlApplyAnnotation(t *testing.T) {
	for _, document := range renderDocuments(t, addon.Options{}) {
		data, err := yaml.YAMLToJSON([]byte(document))
		require.NoError(t, err)
		require.Less(t, len(data), validation.TotalAnnotationSizeLimitB)
	}
}

func TestNoRoleHasWildcardReadsOthersSecretsOrCreatesPods(t *testing.T) {
	rules := 0
	for _, document := range renderDocuments(t, addon.Options{NodeLocalAPI: true}) {
		var role rbacv1.ClusterRole
		require.NoError(t, yaml.Unmarshal([]byte(document), &role))
		if role.Name == access.Admin.ClusterRole() { // Nothing is bound to it.
			continue
		}
		for _, rule := range role.Rules {
			rules++
			require.NotContains(t, rule.String(), "*")
			for _, resource := range rule.Resources {
				require.True(t, resource != "secrets" || role.Namespace == "yurtadm-applications" || role.Namespace == "yurtadm-metrics", role.Name)
				if resource == "pods" && role.Namespace != "yurtadm-runs" { // That namespace has only the pods of PoolRuns.
					require.Subset(t, []string{"get", "list", "watch", "patch", "update", "delete"}, rule.Verbs)
					mayDelete := role.Name == addon.Name+":edge" || role.Name == addon.Name+":failover"
					require.Equal(t, mayDelete, slices.Contains(rule.Verbs, "delete"), "only replacing a node and failover delete pods")
				}
			}
		}
	}
	require.Positive(t, rules)
}

func TestViewersAndReleasersMayWriteNoObject(t *testing.T) {
	granted := map[string][]rbacv1.PolicyRule{}
	for _, document := range renderDocuments(t, addon.Options{}) {
		var role rbacv1.ClusterRole
		require.NoError(t, yaml.Unmarshal([]byte(document), &role))
		if role.Name != access.Viewer.ClusterRole() && role.Name != access.Releaser.ClusterRole() {
			continue
		}
		for _, rule := range role.Rules {
			if slices.Contains(rule.APIGroups, access.APIGroup) {
				granted[role.Name] = append(granted[role.Name], rule)
			} else {
				require.Subset(t, []string{"get", "list", "watch"}, rule.Verbs)
			}
		}
	}
	require.Equal(t, map[string][]rbacv1.PolicyRule{
		"yurtadm-viewer":   {access.ReadState.Rule()},
		"yurtadm-releaser": {access.ReadState.Rule(), access.ReleasePools.Rule()},
	}, granted)
}
