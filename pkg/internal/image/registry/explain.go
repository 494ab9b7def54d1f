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

func status(err error) int {
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		return refusal.StatusCode
	}
	return 0
}

type notFoundError struct{ repository string }

func (e notFoundError) Error() string { return "not found in " + e.repository }
func (notFoundError) Unwrap() error   { return fs.ErrNotExist }

// explain adds the cause and the next step to an error of the registry library.
func explain(place name.Repository, err error) error {
	if err == nil {
		return nil
	}
	host := place.RegistryStr()
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	invalid, isInvalid := errors.AsType[*tls.CertificateVerificationError](err)
	plain, isPlain := errors.AsType[*plainHTTPError](err)
	switch code := status(err); {
	case code == http.StatusNotFound:
		return notFoundError{place.Name()}
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return fmt.Errorf("%s refuses access: check the name, and log in with `docker login %s`: %w", place, host, err)
	case untrusted:
		return unknownCA(host, err)
	case isInvalid:
		return fmt.Errorf("%s: %w", place, invalid)
	case isPlain && !plain.fallback:
		return fmt.Errorf("%s refers to http://%s, which has no TLS\n%s", host, plain.host, allowPlainHTTP(plain.host))
	case errors.Is(err, http.ErrSchemeMismatch) && !triedPlainHTTP(place, isPlain):
		return fmt.Errorf("%s speaks plain HTTP\n%s", host, allowPlainHTTP(host))
	}
	if refusal := explainRefusal(host, err.Error()); refusal != nil {
		return refusal
	}
	return fmt.Errorf("%s: %w", place, err)
}

func unknownCA(host string, err error) error {
	return fmt.Errorf("%s has a certificate from an unknown CA: name that CA's file in --registry-ca or %s: %w", host, CAVariable, err)
}

// triedPlainHTTP reports whether plain HTTP was tried too, so that allowing it would not help.
func triedPlainHTTP(place name.Repository, refused bool) bool {
	return place.Scheme() == "http" && !refused
}

// The library keeps a registry from steering its clients into their own network. These errors have no types.
var (
	privateStorage = regexp.MustCompile(`SSRF protection: redirect from "[^"]*" to private/link-local host "([^"]*)"`)
	privateUploads = regexp.MustCompile(`SSRF protection: Location header redirects to private/link-local host "([^"]*)"`)
	privateRealm   = regexp.MustCompile(`realm host "([^"]*)" is a private or link-local address`)
)

func explainRefusal(host, text string) error {
	const why = "which is refused, since a registry could reach any service of your network that way"
	if match := privateStorage.FindStringSubmatch(text); match != nil {
		return fmt.Errorf("%s redirects to storage at the private address %s, %s\n"+
			"name the storage by a DNS name in the registry's settings, or turn redirects off there (storage.redirect.disable)", host, match[1], why)
	}
	if match := privateUploads.FindStringSubmatch(text); match != nil {
		return fmt.Errorf("%s sends uploads to the private address %s, %s\n"+
			"set the registry's external URL (http.host) to %[1]s, or turn on its relative URLs (http.relativeurls)", host, match[1], why)
	}
	if match := privateRealm.FindStringSubmatch(text); match != nil {
		return fmt.Errorf("%s has its token server at the private address %s, %s\n"+
			"name that server by a DNS name in the registry's token realm (auth.token.realm)", host, match[1], why)
	}
	if strings.Contains(text, `realm scheme "http" not allowed`) {
		return fmt.Errorf("%s has TLS, but would send your password to its token server over plain HTTP\nset its token realm to an https:// URL", host)
	}
	return nil
}
