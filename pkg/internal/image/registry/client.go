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

// Environment variables that supply defaults for empty Options. Each is a comma-separated list.
const (
	CAVariable        = "YURTADM_REGISTRY_CA"
	MirrorsVariable   = "YURTADM_REGISTRY_MIRRORS"
	PlainHTTPVariable = "YURTADM_PLAIN_HTTP"
)

// Options configure access to registries. Credentials come from Docker's and Podman's files.
type Options struct {
	// CAs are the paths of PEM files to trust in addition to the system's CAs.
	CAs []string
	// Mirrors are tried in order, before the registry itself. Each has the form MirrorSyntax.
	Mirrors []string
	// PlainHTTP are the hosts, other than loopback, that may be used without TLS, each as HOST[:PORT].
	PlainHTTP []string
}

// Client is a client for registries and file servers. It connects only when it is used.
type Client struct {
	// HTTP is used by Download. It has the client's CAs and proxy settings, and no credentials.
	HTTP             *http.Client
	puller           *remote.Puller
	pusher           *remote.Pusher
	mirrors          []mirror
	plainHTTPAllowed plainHTTPHosts
}

// New returns a client.
func New(opts Options) (*Client, error) {
	roots, err := loadCertPool(valuesOrEnv(opts.CAs, CAVariable))
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		TLSClientConfig:       &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout:   30 * time.Second,
		ResponseHeaderTimeout: 5 * time.Minute, // a registry responds to an upload only after hashing it
		IdleConnTimeout:       time.Minute,
		ForceAttemptHTTP2:     true,
		DisableCompression:    true, // otherwise a .tar.gz may be decompressed, which changes its digest
	}
	c := &Client{plainHTTPAllowed: plainHTTPHosts{}}
	c.HTTP = &http.Client{Transport: transport, CheckRedirect: c.checkRedirect}
	for _, host := range valuesOrEnv(opts.PlainHTTP, PlainHTTPVariable) {
		host = strings.TrimSpace(host)
		registry, err := name.NewRegistry(host, name.StrictValidation)
		if err != nil {
			return nil, fmt.Errorf("--plain-http and %s take HOST[:PORT], such as registry.lan:5000, with no scheme or path", PlainHTTPVariable)
		}
		c.plainHTTPAllowed.add(registry.Name())
	}
	for _, mirror := range valuesOrEnv(opts.Mirrors, MirrorsVariable) {
		if err := c.addMirror(mirror); err != nil {
			return nil, err
		}
	}
	shared := []remote.Option{remote.WithTransport(requireTLS{transport, c.plainHTTPAllowed}), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("yurtadm")}
	if c.puller, err = remote.NewPuller(shared...); err != nil {
		return nil, err
	}
	c.pusher, err = remote.NewPusher(shared...)
	return c, err
}

func valuesOrEnv(values []string, variable string) []string {
	if len(values) > 0 {
		return values
	}
	return strings.FieldsFunc(os.Getenv(variable), func(r rune) bool { return r == ',' })
}

func loadCertPool(paths []string) (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, file := range paths {
		pem, err := textfile.Read(filepath.Clean(strings.TrimSpace(file)))
		if err != nil {
			return nil, fmt.Errorf("cannot read the registry CA, which must be a PEM file: %w", err)
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("registry CA: %s contains no PEM certificate", file)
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
	if r.upstream, err = c.repositoryAt(origin.RegistryStr(), origin.RepositoryStr()); err != nil {
		return nil, err
	}
	for _, mirror := range c.mirrors {
		if mirror.upstream != origin.RegistryStr() {
			continue
		}
		repo, err := c.repositoryAt(mirror.host, path.Join(mirror.prefix, origin.RepositoryStr()))
		if err != nil {
			return nil, fmt.Errorf("mirror %s: %w", mirror.host, err)
		}
		r.mirrors = append(r.mirrors, repo)
	}
	return r, nil
}

// repositoryAt passes host and path separately, because the library treats a host without a dot as a Docker Hub name.
func (c *Client) repositoryAt(host, repository string) (name.Repository, error) {
	var options []name.Option
	if c.plainHTTPAllowed.allows(host) {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(host, options...)
	return registry.Repo(repository), err
}
