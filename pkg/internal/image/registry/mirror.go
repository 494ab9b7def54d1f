package registry

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// MirrorSyntax is the format of a mirror setting.
const MirrorSyntax = "REGISTRY=[http://]HOST[/PREFIX]"

// mirror is a mirror of an upstream registry.
type mirror struct{ upstream, host, prefix string }

// addMirror parses and adds a mirror. Its errors omit the address, which may contain a password.
func (c *Client) addMirror(text string) error {
	from, to, _ := strings.Cut(strings.TrimSpace(text), "=")
	upstream, err := name.NewRegistry(from, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("invalid mirror, it must start with a registry: use %s, such as docker.io=mirror.example.com", MirrorSyntax)
	}
	if !strings.Contains(to, "://") {
		to = "https://" + to
	}
	address, err := url.Parse(to)
	if err != nil || address.Host == "" || address.User != nil || address.Scheme != "http" && address.Scheme != "https" {
		return fmt.Errorf("invalid mirror for %s: use %s, such as docker.io=mirror.example.com", from, MirrorSyntax)
	}
	if address.Scheme == "http" {
		c.plainHTTPAllowed.add(address.Host)
	}
	c.mirrors = append(c.mirrors, mirror{upstream: upstream.Name(), host: address.Host, prefix: strings.Trim(address.Path, "/")})
	return nil
}
