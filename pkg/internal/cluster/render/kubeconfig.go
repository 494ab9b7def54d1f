package render

import (
	"net"
	"strconv"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// LoopbackAddress returns the loopback address with a port.
func LoopbackAddress(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// NodeKubeconfig returns a kubeconfig that reaches the API server through the host's local load balancer.
func NodeKubeconfig(caFile string, user clientcmdapi.AuthInfo) ([]byte, error) {
	return KubeconfigFor(clientcmdapi.Cluster{
		Server: "https://" + LoopbackAddress(nodeconfig.BalancerPort), CertificateAuthority: caFile, TLSServerName: nodeconfig.ControlPlaneServerName,
	}, user)
}

// LocalProxyKubeconfig returns a kubeconfig for a local proxy that adds its own credentials.
func LocalProxyKubeconfig(port int) ([]byte, error) {
	return KubeconfigFor(clientcmdapi.Cluster{Server: "http://" + LoopbackAddress(port)}, clientcmdapi.AuthInfo{})
}

// KubeconfigFor returns a kubeconfig with one context.
func KubeconfigFor(server clientcmdapi.Cluster, user clientcmdapi.AuthInfo) ([]byte, error) {
	const name = "default"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: &server},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: &user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// KubeletUser returns the credentials of the host's kubelet.
func KubeletUser() clientcmdapi.AuthInfo {
	return clientcmdapi.AuthInfo{ClientCertificate: nodeconfig.KubeletCert, ClientKey: nodeconfig.KubeletCert}
}
