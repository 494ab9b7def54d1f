package registry

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

const maxRedirects = 10

// checkRedirect allows a redirect to plain HTTP only if the original URL used http://, or the user allowed that host.
func (c *Client) checkRedirect(request *http.Request, via []*http.Request) error {
	switch {
	case len(via) >= maxRedirects:
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	case via[0].URL.Scheme == "http":
		return nil
	}
	return c.plainHTTPAllowed.check(request)
}

// Download returns the body of a URL.
func (c *Client) Download(ctx context.Context, address string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, explainDownload(err)
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("the server returned %s", response.Status)
	}
	return response.Body, nil
}

// explainDownload names only the host that failed, because a redirect URL may contain a secret signature.
func explainDownload(err error) error {
	if plain, is := errors.AsType[*plainHTTPError](err); is {
		return fmt.Errorf("the server redirects to http://%s, which has no TLS\n%s", plain.host, plainHTTPHint(plain.host))
	}
	failed, is := errors.AsType[*url.Error](err)
	if !is {
		return err
	}
	address, parseErr := url.Parse(failed.URL)
	if parseErr != nil || address.Host == "" {
		return failed.Err
	}
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return unknownCAError(address.Host, failed.Err)
	}
	return fmt.Errorf("%s: %w", address.Host, failed.Err)
}
