package session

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

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Kubeconfig returns the administrator's kubeconfig. Its current context is a control plane that answers.
func (s *Session) Kubeconfig() ([]byte, error) { return clientcmd.Write(*s.answeringKubeconfig()) }

// MergeKubeconfig adds the administrator's kubeconfig to the one that kubectl writes to.
func (s *Session) MergeKubeconfig() error {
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
	ours := s.answeringKubeconfig()
	if err := kube.Merge(config, ours); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	text, err := clientcmd.Write(*config)
	if err == nil {
		err = writePrivate(path, text)
	}
	if err == nil {
		s.Out.Say(fmt.Sprintf("%s has the cluster. Try: kubectl --context %s get nodes", path, ours.CurrentContext))
	}
	return err
}

func (s *Session) answeringKubeconfig() *clientcmdapi.Config {
	kubeconfig := s.kubeconfig.DeepCopy()
	for name, context := range kubeconfig.Contexts {
		if cluster := kubeconfig.Clusters[context.Cluster]; cluster != nil && cluster.Server == s.API.Server() {
			kubeconfig.CurrentContext = name
		}
	}
	return kubeconfig
}

// FetchKubeconfig takes the administrator's credentials from the first control plane that has them.
func (s *Session) FetchKubeconfig(ctx context.Context, spec *clusterfile.Cluster, planes []*Host) error {
	var servers []string
	for _, plane := range state.ControlPlanes(spec) {
		servers = append(servers, apiServerAddress(s.Route(ctx, plane)))
	}
	var problems []failure.Problem
	for _, h := range Reached(planes) {
		if s.Cluster.CACertHash != "" && h.Has.Foreign(s.Cluster.CACertHash) {
			continue
		}
		admin, err := host.ReadFile(ctx, h.Conn, state.AdminKubeconfig)
		var kubeconfig *clientcmdapi.Config
		if err == nil {
			kubeconfig, err = operatorKubeconfig(spec.Name, servers, admin)
		}
		if err == nil {
			return s.UseKubeconfig(kubeconfig)
		}
		problems = append(problems, failure.Problem{Where: h.Address, Text: err.Error()})
	}
	return &failure.List{Headline: "No control plane has the cluster's credentials. If there is no cluster yet, run yurtadm init.", Problems: problems}
}

// operatorKubeconfig turns a host's admin.conf, which dials its own balancer, into one with a
// context for each control plane.
func operatorKubeconfig(cluster string, servers []string, adminConf []byte) (*clientcmdapi.Config, error) {
	admin, err := clientcmd.Load(adminConf)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged", state.AdminKubeconfig) // The cause could quote the key.
	}
	current := admin.Contexts[admin.CurrentContext]
	if current == nil || admin.Clusters[current.Cluster] == nil || admin.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New(state.AdminKubeconfig + " has no current context")
	}
	// Only data is taken over: a kubeconfig can also name programs to run and files to read.
	credentials := admin.AuthInfos[current.AuthInfo]
	return KubeconfigOf(cluster, servers, admin.Clusters[current.Cluster].CertificateAuthorityData, clientcmdapi.AuthInfo{
		ClientCertificateData: credentials.ClientCertificateData, ClientKeyData: credentials.ClientKeyData,
	}), nil
}

// KubeconfigOf returns a kubeconfig with a context for each API server, which is given as HOST:PORT.
func KubeconfigOf(cluster string, servers []string, ca []byte, credentials clientcmdapi.AuthInfo) *clientcmdapi.Config {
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

// APIServerURL returns the URL of the API server on an SSH target.
func APIServerURL(to host.Target) string { return "https://" + apiServerAddress(to) }
