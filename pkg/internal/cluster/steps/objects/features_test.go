package objects

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
)

func TestFeatureLabelThatDiffersFromAnUnchangedSpecIsDrift(t *testing.T) {
	current := &clusterfile.Cluster{Disable: []feature.Name{feature.LoadBalancer, feature.SiteServices}}
	desired := &clusterfile.Cluster{Disable: []feature.Name{feature.LocalStorage, feature.SiteServices}}
	var kubeSystem corev1.Namespace
	kubeSystem.Labels = map[string]string{"yurtadm.io/load-balancer": "disabled", "yurtadm.io/site-services": "disabled", "yurtadm.io/failover": "disabled"}
	require.Equal(t, []string{
		"disable local-storage", "enable load-balancer",
		"drift: enable failover, because the label yurtadm.io/failover of namespace kube-system differs from spec.disable",
	}, describeFeatureLabels(current, desired, &kubeSystem))
}
