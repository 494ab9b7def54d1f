// Package registry reads from and writes to OCI registries.
package registry

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// The variables that stand in for empty Options, each a list with commas.
const (
	CAVariable      = "YURTADM_REGISTRY_CA"
	MirrorsVariable = "YURTADM_REGISTRY_MIRRORS"
)

// Options say how to reach registries. Credentials come from Docker's and Podman's files.
type Options struct {
	// CAs are the paths of PEM files to trust beside the system's.
	CAs []string
	// Mirrors are asked, in order, before the registry itself. Each is "REGISTRY=HOST[/PREFIX]".
	Mirrors []string
}

// Client talks to registries and file servers. It connects to nothing until it is used.
type Client struct {
	// HTTP has the client's trust and proxy settings, and no credentials.
	HTTP    *http.Client
	puller  *remote.Puller
	pusher  *remote.Pusher
	mirrors map[string][]string
}

// New returns a client.
func New(opts Options) (*Client, error) {
	roots, err := trust(orVariable(opts.CAs, CAVariable))
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		TLSClientConfig:       &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout:   30 * time.Second,
		ResponseHeaderTimeout: 5 * time.Minute, // a registry answers an upload only once it has hashed it
		IdleConnTimeout:       time.Minute,
		ForceAttemptHTTP2:     true,
		DisableCompression:    true, // or a server's .tar.gz may arrive unpacked, with another digest
	}
	c := &Client{HTTP: &http.Client{Transport: transport}, mirrors: map[string][]string{}}
	for _, mirror := range orVariable(opts.Mirrors, MirrorsVariable) {
		from, to, _ := strings.Cut(strings.TrimSpace(mirror), "=")
		registry, err := name.NewRegistry(from, name.StrictValidation)
		if err != nil || to == "" {
			return nil, fmt.Errorf("the mirror %q is not REGISTRY=HOST[/PREFIX], such as docker.io=mirror.example.com", mirror)
		}
		c.mirrors[registry.Name()] = append(c.mirrors[registry.Name()], strings.TrimSuffix(strings.TrimPrefix(to, "https://"), "/"))
	}
	shared := []remote.Option{remote.WithTransport(transport), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("yurtadm")}
	if c.puller, err = remote.NewPuller(shared...); err != nil {
		return nil, err
	}
	c.pusher, err = remote.NewPusher(shared...)
	return c, err
}

func orVariable(values []string, variable string) []string {
	if len(values) > 0 {
		return values
	}
	return strings.FieldsFunc(os.Getenv(variable), func(r rune) bool { return r == ',' })
}

func trust(paths []string) (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, path := range paths {
		pem, err := os.ReadFile(filepath.Clean(strings.TrimSpace(path)))
		if err != nil {
			return nil, fmt.Errorf("registry CA: %w", err)
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("registry CA: %s holds no PEM certificate", path)
		}
	}
	return roots, nil
}

// Repository returns the repository with a full name, such as "docker.io/library/nginx".
func (c *Client) Repository(fullName string) (*Repository, error) {
	origin, err := name.NewRepository(fullName)
	if err != nil {
		return nil, err
	}
	r := &Repository{client: c, origin: origin}
	for _, mirror := range c.mirrors[origin.RegistryStr()] {
		place, err := name.NewRepository(mirror + "/" + origin.RepositoryStr())
		if err != nil {
			return nil, fmt.Errorf("mirror %s: %w", mirror, err)
		}
		r.mirrors = append(r.mirrors, place)
	}
	return r, nil
}
