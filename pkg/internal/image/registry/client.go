// Package registry reads from and writes to OCI registries.
package registry

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// The variables that stand in for empty Options, each a list with commas.
const (
	CAVariable        = "YURTADM_REGISTRY_CA"
	MirrorsVariable   = "YURTADM_REGISTRY_MIRRORS"
	PlainHTTPVariable = "YURTADM_PLAIN_HTTP"
)

// Options say how to reach registries. Credentials come from Docker's and Podman's files.
type Options struct {
	// CAs are the paths of PEM files to trust beside the system's.
	CAs []string
	// Mirrors are asked, in order, before the registry itself. Each is written as MirrorSyntax.
	Mirrors []string
	// PlainHTTP are the hosts beyond loopback that may do without TLS, each as HOST[:PORT].
	PlainHTTP []string
}

// Client talks to registries and file servers. It connects to nothing until it is used.
type Client struct {
	// HTTP is Download's. It has the client's trust and proxy settings, and no credentials.
	HTTP    *http.Client
	puller  *remote.Puller
	pusher  *remote.Pusher
	mirrors []mirror
	plain   plainHosts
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
	c := &Client{plain: plainHosts{}}
	c.HTTP = &http.Client{Transport: transport, CheckRedirect: c.checkRedirect}
	for _, host := range orVariable(opts.PlainHTTP, PlainHTTPVariable) {
		host = strings.TrimSpace(host)
		registry, err := name.NewRegistry(host, name.StrictValidation)
		if err != nil {
			return nil, fmt.Errorf("--plain-http and %s take HOST[:PORT], such as registry.lan:5000, with no scheme or path", PlainHTTPVariable)
		}
		c.plain.add(registry.Name())
	}
	for _, mirror := range orVariable(opts.Mirrors, MirrorsVariable) {
		if err := c.addMirror(mirror); err != nil {
			return nil, err
		}
	}
	shared := []remote.Option{remote.WithTransport(requireTLS{transport, c.plain}), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("yurtadm")}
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
	for _, file := range paths {
		pem, err := textfile.Read(filepath.Clean(strings.TrimSpace(file)))
		if err != nil {
			return nil, fmt.Errorf("registry CA, which must be a PEM file: %w", err)
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("registry CA: %s holds no PEM certificate", file)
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
	r := &Repository{client: c}
	if r.origin, err = c.locate(origin.RegistryStr(), origin.RepositoryStr()); err != nil {
		return nil, err
	}
	for _, mirror := range c.mirrors {
		if mirror.of != origin.RegistryStr() {
			continue
		}
		place, err := c.locate(mirror.host, path.Join(mirror.prefix, origin.RepositoryStr()))
		if err != nil {
			return nil, fmt.Errorf("mirror %s: %w", mirror.host, err)
		}
		r.mirrors = append(r.mirrors, place)
	}
	return r, nil
}

// locate keeps the host apart from the path, as the library looks for a host without a dot on Docker Hub.
func (c *Client) locate(host, repository string) (name.Repository, error) {
	var options []name.Option
	if c.plain.allows(host) {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(host, options...)
	return registry.Repo(repository), err
}
