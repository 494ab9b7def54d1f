// Package kube is a Kubernetes API client that fails over between control planes.
package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// FieldManager is the name under which yurtadm owns fields and objects.
const FieldManager = "yurtadm"

// Client is an API client whose scheme includes yurtadm's types.
type Client struct {
	client.Client
	transport *failover
	core      rest.Interface
	config    rest.Config
}

// ControlPlaneExtension marks the entries of a kubeconfig that yurtadm wrote, one for each control plane. Two marked
// entries with the same CA belong to the same cluster. That is not true of other entries, because a company may use one
// CA for many clusters.
const ControlPlaneExtension = "yurtadm.io/control-plane"

// NewClient returns a client for a kubeconfig's current context, and for the other control planes
// of that cluster. It sends no request.
func NewClient(kubeconfig *clientcmdapi.Config, dial func(ctx context.Context, network, address string) (net.Conn, error)) (*Client, error) {
	config, servers, err := LoadConfig(kubeconfig, dial)
	if err != nil {
		return nil, err
	}
	return NewClientForConfig(config, servers...)
}

// LoadConfig returns the settings of a kubeconfig's current context, and the API servers of that cluster.
func LoadConfig(kubeconfig *clientcmdapi.Config, dial func(ctx context.Context, network, address string) (net.Conn, error)) (*rest.Config, []*url.URL, error) {
	config, err := clientcmd.NewDefaultClientConfig(*kubeconfig, nil).ClientConfig()
	if err != nil {
		return nil, nil, err
	}
	config.Dial = dial

	// Ignore proxy environment variables, which are meant for the internet. SSH also connects to these hosts directly.
	if current := kubeconfig.Clusters[kubeconfig.Contexts[kubeconfig.CurrentContext].Cluster]; config.Proxy == nil && current.Extensions[ControlPlaneExtension] != nil {
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}

	servers, err := serverURLs(kubeconfig)
	return config, servers, err
}

// NewClientForConfig returns a client that fails over between servers, if there are several. It sends no request.
func NewClientForConfig(config *rest.Config, servers ...*url.URL) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // Rely on API Priority and Fairness instead of a client-side limit.
	config.WarningHandler, config.Timeout = rest.NoWarnings{}, requestTimeout
	c := &Client{transport: &failover{servers: servers}}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		c.transport.next = next
		return writeHookTransport{c, c.transport}
	})

	types := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, apps.AddToScheme, openyurt.AddToScheme)
	if err := builder.AddToScheme(types); err != nil {
		return nil, err
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	c.core, c.config = core.RESTClient(), rest.Config{Host: config.Host, Transport: httpClient.Transport, QPS: config.QPS, WarningHandler: config.WarningHandler}
	c.Client, err = client.New(config, client.Options{HTTPClient: httpClient, Scheme: types, FieldOwner: FieldManager})
	return c, err
}

// RESTConfig returns the configuration for other clients that share this one's credentials and failover. It has no
// request timeout, so that they can watch.
func (c *Client) RESTConfig() *rest.Config { return rest.CopyConfig(&c.config) }

// Evict sends one eviction request. The standard client would hide a rejection, and retry for over a minute.
func (c *Client) Evict(ctx context.Context, eviction *policyv1.Eviction) error {
	eviction.SetGroupVersionKind(policyv1.SchemeGroupVersion.WithKind("Eviction"))
	body, err := json.Marshal(eviction)
	if err != nil {
		return err
	}
	return c.core.Post().Namespace(eviction.Namespace).Resource("pods").Name(eviction.Name).SubResource("eviction").
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).MaxRetries(0).Do(ctx).Error()
}

// CheckKubeletConnection returns nil if the API server can get a pod's log from its kubelet.
func (c *Client) CheckKubeletConnection(ctx context.Context, pod *corev1.Pod) error {
	log := c.core.Get().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("log")
	if err := log.Param("container", pod.Spec.Containers[0].Name).Param("limitBytes", "1").Do(ctx).Error(); err != nil {
		return fmt.Errorf("the API server cannot reach its kubelet: %w", err)
	}
	return nil
}

// IsControlPlaneOf reports whether yurtadm wrote a kubeconfig's entry, which may be nil, for the cluster with that CA.
func IsControlPlaneOf(entry *clientcmdapi.Cluster, ca []byte) bool {
	return entry != nil && entry.Extensions[ControlPlaneExtension] != nil && bytes.Equal(entry.CertificateAuthorityData, ca)
}

func serverURLs(kubeconfig *clientcmdapi.Config) ([]*url.URL, error) {
	current := kubeconfig.Contexts[kubeconfig.CurrentContext]
	ca := kubeconfig.Clusters[current.Cluster].CertificateAuthorityData
	var urls []*url.URL
	for _, name := range slices.Sorted(maps.Keys(kubeconfig.Contexts)) {
		other := kubeconfig.Contexts[name]
		cluster := kubeconfig.Clusters[other.Cluster]
		if !IsControlPlaneOf(cluster, ca) && other != current {
			continue
		}
		server, err := url.Parse(cluster.Server)
		if err != nil {
			return nil, fmt.Errorf("context %s: %w", name, err)
		}
		urls = append(urls, server)
	}
	return urls, nil
}

// CheckReady returns nil if the given API server is ready, and otherwise the reason.
func (c *Client) CheckReady(ctx context.Context, server string) error {
	address, err := url.Parse(server)
	if err != nil {
		return err
	}
	return checkReadyz(ctx, c.transport.next, address, nil)
}

// Server returns the API server that is currently in use, if there are several.
func (c *Client) Server() string {
	if server := c.transport.current.Load(); server != nil {
		return server.String()
	}
	return ""
}
