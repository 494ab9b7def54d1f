package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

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
func (c *Cluster) Kubeconfig() ([]byte, error) { return clientcmd.Write(*c.answeringKubeconfig()) }

// MergeKubeconfig adds the administrator's kubeconfig to the one that kubectl writes to.
func (c *Cluster) MergeKubeconfig() error {
	path := clientcmd.NewDefaultPathOptions().GetDefaultFilename()
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	config, err := clientcmd.LoadFromFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		config = clientcmdapi.NewConfig()
	} else if err != nil {
		return fmt.Errorf("%s cannot be read as a kubeconfig, and was left alone\nkubectl config view says why", path) // The cause could quote a key.
	}
	ours := c.answeringKubeconfig()
	if err := kube.Merge(config, ours); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	text, err := clientcmd.Write(*config)
	if err == nil {
		err = writePrivate(path, text)
	}
	if err == nil {
		c.out.Say(fmt.Sprintf("%s has the cluster. Try: kubectl --context %s get nodes", path, ours.CurrentContext))
	}
	return err
}

func (c *Cluster) answeringKubeconfig() *clientcmdapi.Config {
	kubeconfig := c.kubeconfig.DeepCopy()
	for name, context := range kubeconfig.Contexts {
		if cluster := kubeconfig.Clusters[context.Cluster]; cluster != nil && cluster.Server == c.api.Server() {
			kubeconfig.CurrentContext = name
		}
	}
	return kubeconfig
}

// fetchKubeconfig takes the administrator's credentials from the first control plane that has them.
func (c *Cluster) fetchKubeconfig(ctx context.Context, spec *clusterfile.Cluster, planes []*machine) error {
	var servers []string
	for _, plane := range controlPlanes(spec) {
		servers = append(servers, apiServerAddress(c.route(ctx, plane)))
	}
	var problems []problem
	for _, m := range reached(planes) {
		admin, err := host.ReadFile(ctx, m.conn, adminKubeconfig)
		var kubeconfig *clientcmdapi.Config
		if err == nil {
			kubeconfig, err = operatorKubeconfig(spec.Name, servers, admin)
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
func operatorKubeconfig(cluster string, servers []string, adminConf []byte) (*clientcmdapi.Config, error) {
	admin, err := clientcmd.Load(adminConf)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged", adminKubeconfig) // The cause could quote the key.
	}
	current := admin.Contexts[admin.CurrentContext]
	if current == nil || admin.Clusters[current.Cluster] == nil || admin.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New(adminKubeconfig + " has no current context")
	}
	// Only data is taken over: a kubeconfig can also name programs to run and files to read.
	credentials := admin.AuthInfos[current.AuthInfo]
	return kubeconfigOf(cluster, servers, admin.Clusters[current.Cluster].CertificateAuthorityData, clientcmdapi.AuthInfo{
		ClientCertificateData: credentials.ClientCertificateData, ClientKeyData: credentials.ClientKeyData,
	}), nil
}

// kubeconfigOf returns a kubeconfig with a context for each API server, which is given as HOST:PORT.
func kubeconfigOf(cluster string, servers []string, ca []byte, credentials clientcmdapi.AuthInfo) *clientcmdapi.Config {
	kubeconfig, user := clientcmdapi.NewConfig(), cluster+"-admin"
	kubeconfig.AuthInfos[user] = &credentials
	for _, server := range slices.Backward(servers) {
		name := cluster + "-" + strings.TrimSuffix(server, ":"+strconv.Itoa(nodeconfig.APIServerPort))
		kubeconfig.Clusters[name] = &clientcmdapi.Cluster{
			Server: "https://" + server, CertificateAuthorityData: ca, TLSServerName: nodeconfig.ServerName,
			Extensions: map[string]runtime.Object{kube.ControlPlaneExtension: &runtime.Unknown{Raw: []byte("{}")}},
		}
		kubeconfig.Contexts[name], kubeconfig.CurrentContext = &clientcmdapi.Context{Cluster: name, AuthInfo: user}, name
	}
	return kubeconfig
}

func apiServerAddress(to host.Target) string {
	return net.JoinHostPort(to.HostName, strconv.Itoa(nodeconfig.APIServerPort))
}

func apiServerURL(to host.Target) string { return "https://" + apiServerAddress(to) }

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// nodeKubeconfig returns a kubeconfig that reaches the API through the host's own balancer.
func nodeKubeconfig(caFile string, user clientcmdapi.AuthInfo) ([]byte, error) {
	return kubeconfigFor(clientcmdapi.Cluster{Server: "https://" + loopback(nodeconfig.BalancerPort), CertificateAuthority: caFile}, user)
}

// localKubeconfig returns a kubeconfig for a proxy on the host that brings its own credentials.
func localKubeconfig(port int) ([]byte, error) {
	return kubeconfigFor(clientcmdapi.Cluster{Server: "http://" + loopback(port)}, clientcmdapi.AuthInfo{})
}

func kubeconfigFor(server clientcmdapi.Cluster, user clientcmdapi.AuthInfo) ([]byte, error) {
	const name = "default"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: &server},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: &user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}
