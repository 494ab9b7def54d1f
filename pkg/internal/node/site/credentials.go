package site

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// CredentialsPath is where a control plane serves a node's Credentials, on the image store's port.
const CredentialsPath = "/site/v1/credentials"

const keySize = 32

// Credentials let a node take part in its site's gossip. They are the zero value for a node without a site.
type Credentials struct {
	Site string `json:"site,omitempty"`
	// SiteKey encrypts all messages. A removed node still has it, so it does not prove who sent a message.
	SiteKey []byte `json:"siteKey,omitempty"`
	// Seed is this node's Ed25519 private key, with which it signs its address.
	Seed []byte `json:"seed,omitempty"`
	// Peers has the public key of each other node of the site.
	Peers map[string]ed25519.PublicKey `json:"peers,omitempty"`
}

func (c Credentials) validate() error {
	valid := c.Site == "" && len(c.Peers) == 0 || len(c.SiteKey) == keySize && len(c.Seed) == ed25519.SeedSize
	for _, key := range c.Peers {
		valid = valid && len(key) == ed25519.PublicKeySize
	}
	if !valid {
		return errors.New("a key of the site has the wrong length")
	}
	return nil
}

// Issuer serves Credentials on a control plane. It derives them, so every control plane gives the same ones, also
// after a restore, and nothing is stored.
type Issuer struct {
	// SecretFile is a PEM private key that all control planes have, and no node.
	SecretFile   string
	API          watch.Client
	CheckRevoked func(*x509.Certificate) error
}

type nodeObject struct {
	watch.Meta
}

func (i Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	certificate := trust.PeerCertificate(r)
	name, isNode := trust.NodeName(certificate)
	if !isNode {
		http.Error(w, "a node's client certificate is required", http.StatusUnauthorized)
		return
	}
	if err := i.CheckRevoked(certificate); err != nil {
		http.Error(w, err.Error(), http.StatusGone)
		return
	}
	credentials, err := i.issue(r.Context(), name)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(credentials)
}

func (i Issuer) issue(ctx context.Context, name string) (Credentials, error) {
	node, err := watch.Get[nodeObject](ctx, i.API, "/api/v1/nodes/"+url.PathEscape(name))
	site := node.Metadata.Labels[nodeconfig.SiteLabel]
	if err != nil || site == "" {
		return Credentials{}, err
	}
	// A Node that was created again has another UID, and one whose hardware was replaced has joined with another public
	// key (JoinPublicKeyHashAnnotation). Both go into the node's Seed, so the earlier machine's Seed is no longer valid.
	machines, err := watch.Collection[nodeObject, string]{
		Client: i.API, Path: "/api/v1/nodes", Selector: url.Values{"labelSelector": {nodeconfig.SiteLabel + "=" + site}},
		Transform: func(n nodeObject) string {
			return n.Metadata.UID + "/" + n.Metadata.Annotations[nodeconfig.JoinPublicKeyHashAnnotation]
		},
	}.List(ctx)
	if err != nil {
		return Credentials{}, err
	}
	text, err := os.ReadFile(i.SecretFile)
	if err != nil {
		return Credentials{}, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return Credentials{}, fmt.Errorf("%s contains no private key", i.SecretFile)
	}
	credentials := Credentials{Site: site, SiteKey: deriveKey(block.Bytes, "site/"+site), Peers: map[string]ed25519.PublicKey{}}
	for nodeName, machine := range machines {
		seed := deriveKey(block.Bytes, "node/"+site+"/"+nodeName+"/"+machine)
		if nodeName == name {
			credentials.Seed = seed
		} else {
			credentials.Peers[nodeName] = ed25519.PublicKey(ed25519.NewKeyFromSeed(seed)[ed25519.SeedSize:])
		}
	}
	return credentials, credentials.validate()
}

func deriveKey(secret []byte, purpose string) []byte {
	// HKDF fails only for a key that is longer than 255 digests.
	key, _ := hkdf.Key(sha256.New, secret, nil, "yurtadm.io/gossip/v1/"+purpose, keySize)
	return key
}

// FetchCredentials asks each control plane's image store port in turn. One that runs an earlier yurt-node does not
// serve CredentialsPath. A revoked node gets the zero value.
func FetchCredentials(ctx context.Context, transport http.RoundTripper, stores []nodeconfig.Endpoint) (Credentials, error) {
	errs := []error{errors.New("no control plane has issued the site's keys")}
	for _, store := range stores {
		credentials, err := fetchFrom(ctx, transport, store)
		if err == nil {
			return credentials, nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", store, err))
	}
	return Credentials{}, errors.Join(errs...)
}

func fetchFrom(ctx context.Context, transport http.RoundTripper, store nodeconfig.Endpoint) (credentials Credentials, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+store.String()+CredentialsPath, nil)
	if err != nil {
		return credentials, err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return credentials, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		if err := json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&credentials); err != nil {
			return credentials, err
		}
		return credentials, credentials.validate()
	case http.StatusGone:
		return credentials, nil
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 256))
	return credentials, fmt.Errorf("%s: %q", resp.Status, body)
}
