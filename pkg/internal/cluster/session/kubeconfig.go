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

// Kubeconfig returns the admin kubeconfig. Its current context is a reachable control plane.
func (s *Session) Kubeconfig() ([]byte, error) {
	if s.IsRecordReadForbidden() {
		return nil, ErrRecordForbidden
	}
	return clientcmd.Write(*s.reachableKubeconfig())
}

// KubeconfigWithToken returns a kubeconfig with the same API servers as the session's, for another user.
func (s *Session) KubeconfigWithToken(user, token string) ([]byte, error) {
	own := s.reachableKubeconfig()
	kubeconfig, credentials := clientcmdapi.NewConfig(), user+"@"+s.Cluster.Name
	kubeconfig.AuthInfos[credentials] = &clientcmdapi.AuthInfo{Token: token}
	current := own.Contexts[own.CurrentContext].Cluster
	for name, cluster := range own.Clusters {
		if name == current || kube.IsControlPlaneOf(cluster, own.Clusters[current].CertificateAuthorityData) {
			kubeconfig.Clusters[name], kubeconfig.Contexts[user+"@"+name] = cluster, &clientcmdapi.Context{Cluster: name, AuthInfo: credentials}
		}
	}
	kubeconfig.CurrentContext = user + "@" + current
	if err := clientcmdapi.FlattenConfig(kubeconfig); err != nil { // The CA may be a file on this machine.
		return nil, err
	}
	return clientcmd.Write(*kubeconfig)
}

// MergeKubeconfig merges the admin kubeconfig into kubectl's default kubeconfig file.
func (s *Session) MergeKubeconfig() error {
	path := clientcmd.NewDefaultPathOptions().GetDefaultFilename()
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	config, err := clientcmd.LoadFromFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		config = clientcmdapi.NewConfig()
	} else if err != nil {
		return fmt.Errorf("%s cannot be read as a kubeconfig, and was not changed\nrun kubectl config view to see the cause", path) // The cause could contain a private key.
	}
	admin := s.reachableKubeconfig()
	if err := kube.MergeKubeconfig(config, admin); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	text, err := clientcmd.Write(*config)
	if err == nil {
		err = writePrivateFile(path, text)
	}
	if err == nil {
		s.Out.Print(fmt.Sprintf("Added the cluster to %s. Try: kubectl --context %s get nodes", path, admin.CurrentContext))
	}
	return err
}

func (s *Session) reachableKubeconfig() *clientcmdapi.Config {
	kubeconfig := s.kubeconfig.DeepCopy()
	for name, context := range kubeconfig.Contexts {
		if cluster := kubeconfig.Clusters[context.Cluster]; cluster != nil && cluster.Server == s.API.Server() {
			kubeconfig.CurrentContext = name
		}
	}
	return kubeconfig
}

// FetchKubeconfig reads the admin credentials from the first control plane that has them.
func (s *Session) FetchKubeconfig(ctx context.Context, spec *clusterfile.Cluster, controlPlanes []*Host) error {
	kubeconfig, err := s.readAdminKubeconfig(ctx, spec, controlPlanes)
	if err != nil {
		return err
	}
	return s.UseKubeconfig(kubeconfig)
}

func (s *Session) readAdminKubeconfig(ctx context.Context, spec *clusterfile.Cluster, controlPlanes []*Host) (*clientcmdapi.Config, error) {
	var servers []string
	for _, controlPlane := range state.ControlPlanes(spec) {
		servers = append(servers, apiServerAddress(s.ResolveSSHTarget(ctx, controlPlane)))
	}
	var problems []failure.Problem
	for _, h := range Reachable(controlPlanes) {
		if s.Cluster.CACertHash != "" && h.Observed.BelongsToOtherCluster(s.Cluster.CACertHash) {
			continue
		}
		admin, err := host.ReadFile(ctx, h.Conn, state.AdminKubeconfig)
		var kubeconfig *clientcmdapi.Config
		if err == nil {
			kubeconfig, err = operatorKubeconfig(spec.Name, servers, admin)
		}
		if err == nil {
			return kubeconfig, nil
		}
		problems = append(problems, failure.Problem{Where: h.Address, Text: err.Error()})
	}
	return nil, &failure.List{Headline: "No control plane has the cluster's credentials. If there is no cluster yet, run yurtadm init.", Problems: problems}
}

// operatorKubeconfig converts a host's admin.conf, which points to the host's local load balancer, into a
// kubeconfig with a context for each control plane.
func operatorKubeconfig(cluster string, servers []string, adminConf []byte) (*clientcmdapi.Config, error) {
	admin, err := clientcmd.Load(adminConf)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid kubeconfig", state.AdminKubeconfig) // The cause could contain the private key.
	}
	current := admin.Contexts[admin.CurrentContext]
	if current == nil || admin.Clusters[current.Cluster] == nil || admin.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New(state.AdminKubeconfig + " has no current context")
	}
	// Copy only inline data: a kubeconfig can also specify programs to run and files to read.
	credentials := admin.AuthInfos[current.AuthInfo]
	return NewKubeconfig(cluster, servers, admin.Clusters[current.Cluster].CertificateAuthorityData, clientcmdapi.AuthInfo{
		ClientCertificateData: credentials.ClientCertificateData, ClientKeyData: credentials.ClientKeyData,
	}), nil
}

// NewKubeconfig returns a kubeconfig with a context for each API server, which is given as HOST:PORT.
func NewKubeconfig(cluster string, servers []string, ca []byte, credentials clientcmdapi.AuthInfo) *clientcmdapi.Config {
	kubeconfig, user := clientcmdapi.NewConfig(), cluster+"-admin"
	kubeconfig.AuthInfos[user] = &credentials
	for _, server := range slices.Backward(servers) {
		name := cluster + "-" + strings.TrimSuffix(server, ":"+strconv.Itoa(nodeconfig.APIServerPort))
		kubeconfig.Clusters[name] = &clientcmdapi.Cluster{
			Server: "https://" + server, CertificateAuthorityData: ca, TLSServerName: nodeconfig.ControlPlaneServerName,
			// This empty extension marks the entry as one that yurtadm wrote for a control plane.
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
