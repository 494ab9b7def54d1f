package registry

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// MirrorSyntax is how a mirror is written.
const MirrorSyntax = "REGISTRY=[http://]HOST[/PREFIX]"

// mirror stands in for a registry.
type mirror struct{ of, host, prefix string }

// addMirror reads a mirror. Its errors leave out the address, which may hold a password.
func (c *Client) addMirror(text string) error {
	from, to, _ := strings.Cut(strings.TrimSpace(text), "=")
	of, err := name.NewRegistry(from, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("a mirror does not start with its registry: write %s, such as docker.io=mirror.example.com", MirrorSyntax)
	}
	if !strings.Contains(to, "://") {
		to = "https://" + to
	}
	address, err := url.Parse(to)
	if err != nil || address.Host == "" || address.User != nil || address.Scheme != "http" && address.Scheme != "https" {
		return fmt.Errorf("the mirror of %s is not %s, such as docker.io=mirror.example.com", from, MirrorSyntax)
	}
	if address.Scheme == "http" {
		c.plain.add(address.Host)
	}
	c.mirrors = append(c.mirrors, mirror{of: of.Name(), host: address.Host, prefix: strings.Trim(address.Path, "/")})
	return nil
}
