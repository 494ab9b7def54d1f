package kube

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func written(ca string, planes ...string) *clientcmdapi.Config {
	config := clientcmdapi.NewConfig()
	config.AuthInfos["shops-admin"] = &clientcmdapi.AuthInfo{Token: ca}
	for _, plane := range planes {
		config.Clusters[plane] = &clientcmdapi.Cluster{
			CertificateAuthorityData: []byte(ca), Extensions: map[string]runtime.Object{ControlPlaneExtension: &runtime.Unknown{}},
		}
		config.Contexts[plane], config.CurrentContext = &clientcmdapi.Context{Cluster: plane, AuthInfo: "shops-admin"}, plane
	}
	return config
}

func TestMergeHarmsNoOtherContext(t *testing.T) {
	config := clientcmdapi.NewConfig()
	config.Clusters["work"], config.AuthInfos["me"] = &clientcmdapi.Cluster{Server: "https://work"}, &clientcmdapi.AuthInfo{Token: "mine"}
	config.Contexts["work"], config.CurrentContext = &clientcmdapi.Context{Cluster: "work", AuthInfo: "me"}, "work"
	contexts := func() []string { return slices.Sorted(maps.Keys(config.Contexts)) }

	require.NoError(t, Merge(config, written("first", "a", "b")))
	require.Equal(t, []string{"a", "b", "work"}, contexts())
	require.Equal(t, "work", config.CurrentContext)

	config.Contexts["b"].Namespace, config.CurrentContext = "tills", "a"
	require.NoError(t, Merge(config, written("first", "b", "c")), "a control plane was replaced")
	require.Equal(t, []string{"b", "c", "work"}, contexts())
	require.Equal(t, "tills", config.Contexts["b"].Namespace)
	require.Equal(t, "c", config.CurrentContext)

	before := config.DeepCopy()
	require.ErrorContains(t, Merge(config, written("second", "x")), "is another cluster's", "a namesake on other hosts")
	require.ErrorContains(t, Merge(config, written("first", "b", "c", "work")), "its context work is another cluster's")
	require.Equal(t, before, config)

	require.NoError(t, Merge(config, written("second", "b", "c")), "the cluster was made anew")
	require.Equal(t, "second", config.AuthInfos["shops-admin"].Token)
	require.Equal(t, "mine", config.AuthInfos["me"].Token)
}
