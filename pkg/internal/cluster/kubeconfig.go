package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const adminKubeconfig = "/etc/kubernetes/admin.conf"

// Kubeconfig returns the administrator's kubeconfig. Its current context is a control plane that answers.
func (c *Cluster) Kubeconfig() ([]byte, error) {
	kubeconfig := c.kubeconfig.DeepCopy()
	for name, context := range kubeconfig.Contexts {
		if cluster := kubeconfig.Clusters[context.Cluster]; cluster != nil && cluster.Server == c.api.Server() {
			kubeconfig.CurrentContext = name
		}
	}
	return clientcmd.Write(*kubeconfig)
}

// fetchKubeconfig takes the administrator's credentials from the first control plane that has them.
func (c *Cluster) fetchKubeconfig(ctx context.Context, spec *clusterfile.Cluster, planes []*machine) error {
	var problems []problem
	for _, m := range reached(planes) {
		admin, err := host.ReadFile(ctx, m.conn, adminKubeconfig)
		var kubeconfig *clientcmdapi.Config
		if err == nil {
			kubeconfig, err = operatorKubeconfig(spec, admin)
		}
		if err == nil {
			return c.useKubeconfig(kubeconfig)
		}
		problems = append(problems, problem{m.Address, err.Error()})
	}
	return &hostProblems{"No control plane has the cluster's credentials. If there is no cluster yet, run yurtadm init.", problems}
}

// operatorKubeconfig turns a host's admin.conf, which dials its own balancer, into one with a
// context for each control plane.
func operatorKubeconfig(spec *clusterfile.Cluster, adminConf []byte) (*clientcmdapi.Config, error) {
	admin, err := clientcmd.Load(adminConf)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged", adminKubeconfig) // The cause could quote the key.
	}
	current := admin.Contexts[admin.CurrentContext]
	if current == nil || admin.Clusters[current.Cluster] == nil || admin.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New(adminKubeconfig + " has no current context")
	}
	// Only data is taken over: a kubeconfig can also name programs to run and files to read.
	credentials, user := admin.AuthInfos[current.AuthInfo], spec.Name+"-admin"
	kubeconfig := clientcmdapi.NewConfig()
	kubeconfig.AuthInfos[user] = &clientcmdapi.AuthInfo{
		ClientCertificateData: credentials.ClientCertificateData, ClientKeyData: credentials.ClientKeyData,
	}
	for i, plane := range controlPlanes(spec) {
		name := spec.Name + "-" + plane.Address
		kubeconfig.Clusters[name] = &clientcmdapi.Cluster{
			Server: apiServerURL(plane.Address), CertificateAuthorityData: admin.Clusters[current.Cluster].CertificateAuthorityData,
			Extensions: map[string]runtime.Object{kube.ControlPlaneExtension: &runtime.Unknown{Raw: []byte("{}")}},
		}
		kubeconfig.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: user}
		if i == 0 {
			kubeconfig.CurrentContext = name
		}
	}
	return kubeconfig, nil
}

// ca returns the certificate of the cluster's CA.
func (c *Cluster) ca() []byte {
	return c.kubeconfig.Clusters[c.kubeconfig.Contexts[c.kubeconfig.CurrentContext].Cluster].CertificateAuthorityData
}

func apiServerURL(address string) string {
	return "https://" + net.JoinHostPort(address, strconv.Itoa(nodeconfig.APIServerPort))
}

func balancerEndpoint() string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(nodeconfig.BalancerPort))
}

// nodeKubeconfig returns a kubeconfig that reaches the API through the host's own balancer.
func nodeKubeconfig(caFile string, user clientcmdapi.AuthInfo) ([]byte, error) {
	const name = "default"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + balancerEndpoint(), CertificateAuthority: caFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: &user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}
