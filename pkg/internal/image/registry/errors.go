package registry

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

func statusCode(err error) int {
	if httpErr, ok := errors.AsType[*transport.Error](err); ok {
		return httpErr.StatusCode
	}
	return 0
}

type notFoundError struct{ repository string }

func (e notFoundError) Error() string { return "not found in " + e.repository }
func (notFoundError) Unwrap() error   { return fs.ErrNotExist }

// explainError adds the cause and the next step to an error of the registry library.
func explainError(repo name.Repository, err error) error {
	if err == nil {
		return nil
	}
	host := repo.RegistryStr()
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	invalid, isInvalid := errors.AsType[*tls.CertificateVerificationError](err)
	plain, isPlain := errors.AsType[*plainHTTPError](err)
	switch code := statusCode(err); {
	case code == http.StatusNotFound:
		return notFoundError{repo.Name()}
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return fmt.Errorf("access to %s denied: check the name, and log in with `docker login %s`: %w", repo, host, err)
	case untrusted:
		return unknownCAError(host, err)
	case isInvalid:
		return fmt.Errorf("%s: %w", repo, invalid)
	case isPlain && !plain.fallback: // The registry named that URL. It was not the library's retry after HTTPS failed.
		return fmt.Errorf("%s refers to http://%s, which has no TLS\n%s", host, plain.host, plainHTTPHint(plain.host))
	case errors.Is(err, http.ErrSchemeMismatch) && !triedPlainHTTP(repo, isPlain):
		return fmt.Errorf("%s uses plain HTTP, not HTTPS\n%s", host, plainHTTPHint(host))
	}
	if blocked := explainBlockedRequest(host, err.Error()); blocked != nil {
		return blocked
	}
	return fmt.Errorf("%s: %w", repo, err)
}

func unknownCAError(host string, err error) error {
	return fmt.Errorf("%s has a certificate from an unknown CA: pass the CA file with --registry-ca or %s: %w", host, CAVariable, err)
}

// triedPlainHTTP reports whether plain HTTP was tried too, so that allowing it would not help.
func triedPlainHTTP(repo name.Repository, blocked bool) bool {
	return repo.Scheme() == "http" && !blocked
}

// The library blocks server-side request forgery (SSRF) by a registry. These errors have no types, so their text is matched.
var (
	privateStorage = regexp.MustCompile(`SSRF protection: redirect from "[^"]*" to private/link-local host "([^"]*)"`)
	privateUploads = regexp.MustCompile(`SSRF protection: Location header redirects to private/link-local host "([^"]*)"`)
	privateRealm   = regexp.MustCompile(`realm host "([^"]*)" is a private or link-local address`)
)

func explainBlockedRequest(host, text string) error {
	const why = "which is blocked, because a registry could use that to reach any service in your network (SSRF)"
	if match := privateStorage.FindStringSubmatch(text); match != nil {
		return fmt.Errorf("%s redirects to storage at the private address %s, %s\n"+
			"use a DNS name for the storage in the registry's configuration, or disable redirects there (storage.redirect.disable)", host, match[1], why)
	}
	if match := privateUploads.FindStringSubmatch(text); match != nil {
		return fmt.Errorf("%s sends uploads to the private address %s, %s\n"+
			"set the registry's external URL (http.host) to %[1]s, or enable relative URLs (http.relativeurls)", host, match[1], why)
	}
	if match := privateRealm.FindStringSubmatch(text); match != nil {
		return fmt.Errorf("%s has its token server at the private address %s, %s\n"+
			"use a DNS name for that server in the registry's token realm (auth.token.realm)", host, match[1], why)
	}
	if strings.Contains(text, `realm scheme "http" not allowed`) {
		return fmt.Errorf("%s has TLS, but would send your password to its token server over plain HTTP\nset its token realm to an https:// URL", host)
	}
	return nil
}
