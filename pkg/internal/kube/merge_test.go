package kube

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// newKubeconfig returns a kubeconfig as yurtadm writes it: ControlPlaneExtension marks each cluster entry as its own.
func newKubeconfig(ca string, controlPlanes ...string) *clientcmdapi.Config {
	config := clientcmdapi.NewConfig()
	config.AuthInfos["shops-admin"] = &clientcmdapi.AuthInfo{Token: ca}
	for _, controlPlane := range controlPlanes {
		config.Clusters[controlPlane] = &clientcmdapi.Cluster{
			CertificateAuthorityData: []byte(ca), Extensions: map[string]runtime.Object{ControlPlaneExtension: &runtime.Unknown{}},
		}
		config.Contexts[controlPlane], config.CurrentContext = &clientcmdapi.Context{Cluster: controlPlane, AuthInfo: "shops-admin"}, controlPlane
	}
	return config
}

func TestMergePreservesOtherContexts(t *testing.T) {
	config := clientcmdapi.NewConfig()
	config.Clusters["work"], config.AuthInfos["me"] = &clientcmdapi.Cluster{Server: "https://work"}, &clientcmdapi.AuthInfo{Token: "mine"}
	config.Contexts["work"], config.CurrentContext = &clientcmdapi.Context{Cluster: "work", AuthInfo: "me"}, "work"
	contexts := func() []string { return slices.Sorted(maps.Keys(config.Contexts)) }

	require.NoError(t, MergeKubeconfig(config, newKubeconfig("first", "a", "b")))
	require.Equal(t, []string{"a", "b", "work"}, contexts())
	require.Equal(t, "work", config.CurrentContext)

	config.Contexts["b"].Namespace, config.CurrentContext = "tills", "a"
	require.NoError(t, MergeKubeconfig(config, newKubeconfig("first", "b", "c")), "a control plane was replaced")
	require.Equal(t, []string{"b", "c", "work"}, contexts())
	require.Equal(t, "tills", config.Contexts["b"].Namespace)
	require.Equal(t, "c", config.CurrentContext)

	before := config.DeepCopy()
	require.ErrorContains(t, MergeKubeconfig(config, newKubeconfig("second", "x")), "belongs to another cluster", "a cluster with the same name on other hosts")
	require.ErrorContains(t, MergeKubeconfig(config, newKubeconfig("first", "b", "c", "work")), "its context work belongs to another cluster")
	require.Equal(t, before, config)

	require.NoError(t, MergeKubeconfig(config, newKubeconfig("second", "b", "c")), "the cluster was recreated")
	require.Equal(t, "second", config.AuthInfos["shops-admin"].Token)
	require.Equal(t, "mine", config.AuthInfos["me"].Token)
}
