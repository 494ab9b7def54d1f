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

	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func documents(t *testing.T, options addon.Options) []string {
	manifest, err := addon.Manifest(options)
	require.NoError(t, err)
	return strings.Split(string(manifest), "\n---\n")
}

func podOf(t *testing.T, options addon.Options) corev1.PodSpec {
	all := documents(t, options)
	var deployment appsv1.Deployment
	require.NoError(t, yaml.UnmarshalStrict([]byte(all[len(all)-1]), &deployment))
	require.Equal(t, addon.Name, deployment.Name)
	return deployment.Spec.Template.Spec
}

func TestWithTheNodeLocalAPITwoReplicasFitOneHostThatHasNoPodNetwork(t *testing.T) {
	pod := podOf(t, addon.Options{NodeLocalAPI: true})
	container := pod.Containers[0]
	require.True(t, pod.HostNetwork)
	require.Empty(t, container.Ports, "the scheduler would keep the replicas apart")
	require.Contains(t, container.Args, "--health-address=0")
	require.Contains(t, strings.Join(container.Args, " "), "--metrics-address=127.0.0.1:")
	require.Contains(t, container.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: strconv.Itoa(nodeconfig.BalancerPort)})
	require.Contains(t, pod.Tolerations, corev1.Toleration{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists})
	require.Equal(t, addon.DefaultImage(), container.Image)
}

func TestElsewhereTheControllerIsAnOrdinaryPod(t *testing.T) {
	pod := podOf(t, addon.Options{Image: "example.com:5000/controller:1", PauseImage: "example.com/pause:3"})
	require.False(t, pod.HostNetwork)
	require.NotContains(t, pod.NodeSelector, "node-role.kubernetes.io/control-plane")
	require.Equal(t, "example.com:5000/controller:1", pod.Containers[0].Image)
	require.Contains(t, pod.Containers[0].Args, "--pause-image=example.com/pause:3")
}

func TestOnlyYurtadmsOwnClustersAdmitNodes(t *testing.T) {
	own, foreign := addon.Options{NodeLocalAPI: true}, addon.Options{NodePools: true}
	require.Contains(t, podOf(t, own).Containers[0].Args, "--edge")
	require.NotContains(t, podOf(t, foreign).Containers[0].Args, "--edge")
	for _, name := range []string{
		nodeconfig.JoinGroup, nodeconfig.NodesConfigMap, nodeconfig.RemovedConfigMap,
		nodeconfig.SiteLabel, nodeconfig.ProgramsLabel, nodeconfig.KeyAnnotation, "[" + nodeconfig.ProgramsDaemon + "]", "certificatesigningrequests",
	} {
		require.Contains(t, strings.Join(documents(t, own), ""), name)
		require.NotContains(t, strings.Join(documents(t, foreign), ""), name)
	}
}

func TestAnImageThatIsNoImageIsRefused(t *testing.T) {
	for _, options := range []addon.Options{{Image: "a\nb: c"}, {PauseImage: "UPPER:1"}} {
		_, err := addon.Manifest(options)
		require.ErrorContains(t, err, "is not an image name")
	}
}

func TestEveryDocumentFitsTheAnnotationOfKubectlApply(t *testing.T) {
	for _, document := range documents(t, addon.Options{}) {
		data, err := yaml.YAMLToJSON([]byte(document))
		require.NoError(t, err)
		require.Less(t, len(data), validation.TotalAnnotationSizeLimitB)
	}
}

func TestNoRoleHasAWildcardReadsSecretsOrCreatesPods(t *testing.T) {
	rules := 0
	for _, document := range documents(t, addon.Options{NodeLocalAPI: true}) {
		var role rbacv1.ClusterRole
		require.NoError(t, yaml.Unmarshal([]byte(document), &role))
		for _, rule := range role.Rules {
			rules++
			require.NotContains(t, rule.String(), "*")
			for _, resource := range rule.Resources {
				require.NotEqual(t, "secrets", resource)
				if resource == "pods" {
					require.Subset(t, []string{"get", "list", "watch", "patch", "update", "delete"}, rule.Verbs)
					require.Equal(t, role.Name == addon.Name+":edge", slices.Contains(rule.Verbs, "delete"), "only replacing a node deletes pods")
				}
			}
		}
	}
	require.Positive(t, rules)
}
