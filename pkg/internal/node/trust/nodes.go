package trust

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"
)

// BetweenNodes makes TLS connections in which both sides prove with their kubelet's client certificate that they are
// nodes of the cluster. A node has that certificate before its first download. No token is ever sent, so another device
// at a node's address learns no secret.
type BetweenNodes struct {
	CAFile   string
	Identity Identity
}

// ServerConfig requires a client certificate from the cluster's CA. The handler must check whose it is.
func (b BetweenNodes) ServerConfig() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		roots, _, err := readCA(b.CAFile)
		if err != nil {
			return nil, err
		}
		own, err := IdentityWithoutToken{b.Identity}.Credentials(roots)
		if err != nil {
			return nil, err
		}
		return &tls.Config{Certificates: []tls.Certificate{*own.Certificate}, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13}, nil
	}}
}

// Transport returns a transport that talks only to nodes.
func (b BetweenNodes) Transport() *http.Transport {
	return &http.Transport{
		DialContext:     (&net.Dialer{Timeout: 2 * time.Second}).DialContext,
		IdleConnTimeout: 30 * time.Second, TLSHandshakeTimeout: 10 * time.Second, MaxIdleConnsPerHost: 4,
		TLSClientConfig: &tls.Config{
			MinVersion: tls.VersionTLS13,
			// The default check needs a serving certificate with an address. verifyNode replaces it.
			InsecureSkipVerify: true, VerifyConnection: b.verifyNode,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				roots, _, err := readCA(b.CAFile)
				if err != nil {
					return nil, err
				}
				own, err := IdentityWithoutToken{b.Identity}.Credentials(roots)
				return own.Certificate, err
			},
		},
	}
}

func (b BetweenNodes) verifyNode(state tls.ConnectionState) error {
	roots, _, err := readCA(b.CAFile)
	if err != nil {
		return err
	}
	chain := tls.Certificate{Leaf: state.PeerCertificates[0]} // TLS 1.3 rejects a server without a certificate.
	for _, certificate := range state.PeerCertificates {
		chain.Certificate = append(chain.Certificate, certificate.Raw)
	}
	if _, isNode := NodeName(chain.Leaf); !isNode {
		return errors.New("the server's certificate is not a node's")
	}
	return verify(chain, roots)
}
