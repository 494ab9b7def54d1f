// Package helm installs an image's charts as Helm releases, with Helm's SDK.
package helm

import (
	"log/slog"
	"net/http"

	"helm.sh/helm/v4/pkg/action"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// maxHistory is how many revisions of a release are kept. It is the default of helm upgrade.
const maxHistory = 10

// newConfiguration returns a Helm client for one namespace. It stores releases in Secrets, like the helm program.
func newConfiguration(api *kube.Client, namespace string) (*action.Configuration, error) {
	restConfig := api.RESTConfig()
	restConfig.Transport = fieldManagerTransport{restConfig.Transport}
	discoveryClient, err := discovery.NewDiscoveryClientForConfig(restConfig)
	if err != nil {
		return nil, err
	}
	config := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	getter := clientGetter{config: restConfig, discovery: memory.NewMemCacheClient(discoveryClient), mapper: api.RESTMapper(), namespace: namespace}
	if err := config.Init(getter, namespace, "secret"); err != nil {
		return nil, err
	}
	config.Releases.MaxHistory = maxHistory
	return config, nil
}

// clientGetter gives Helm the connection of yurtadm's own client, which fails over between control planes.
type clientGetter struct {
	config    *rest.Config
	discovery discovery.CachedDiscoveryInterface
	mapper    meta.RESTMapper
	namespace string
}

func (g clientGetter) ToRESTConfig() (*rest.Config, error) { return rest.CopyConfig(g.config), nil }

func (g clientGetter) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return g.discovery, nil
}

func (g clientGetter) ToRESTMapper() (meta.RESTMapper, error) { return g.mapper, nil }

// ToRawKubeConfigLoader returns an empty kubeconfig, because Helm reads only the default namespace from it.
func (g clientGetter) ToRawKubeConfigLoader() clientcmd.ClientConfig {
	return clientcmd.NewDefaultClientConfig(*clientcmdapi.NewConfig(), &clientcmd.ConfigOverrides{Context: clientcmdapi.Context{Namespace: g.namespace}})
}

// fieldManagerTransport makes yurtadm the owner of the fields that Helm writes, which drift detection relies on. Helm
// would use the file name of the running program.
type fieldManagerTransport struct{ next http.RoundTripper }

func (t fieldManagerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	const parameter = "fieldManager"
	if query := req.URL.Query(); query.Has(parameter) {
		query.Set(parameter, kube.FieldManager)
		req = req.Clone(req.Context())
		req.URL.RawQuery = query.Encode()
	}
	return t.next.RoundTrip(req)
}
