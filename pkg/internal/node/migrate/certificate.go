package migrate

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/hubcert"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
)

const (
	// yurthub reads its serving certificate and key through the link "current.pem". "untrusted.pem" is the replacement
	// that this file writes. The cluster's CA does not sign it, so it cannot be used to impersonate the API server.
	yurthubCertPrefix = "yurthub-server-"
	yurthubCertLink   = yurthubDir + "/pki/" + yurthubCertPrefix + "current.pem"
	yurthubCertFile   = yurthubDir + "/pki/" + yurthubCertPrefix + "untrusted.pem"
)

// replaceYurthubCertificate removes yurthub's certificates that the cluster's CA signed, and their keys. It issues
// the new one itself, because yurthub cannot start without one while the node is offline.
func (h Host) replaceYurthubCertificate() error {
	text, err := h.read(yurthubCertLink)
	if err != nil || text == "" {
		return err
	}
	// yurthub itself replaces a corrupt certificate. One from hubcert.Issuer is already a replacement.
	if pair, err := tls.X509KeyPair([]byte(text), []byte(text)); err == nil && pair.Leaf.Issuer.CommonName != hubcert.Issuer {
		if err := h.installYurthubCertificate(pair.Leaf, systemd.Yurthub); err != nil {
			return fmt.Errorf("replace %s: %w", yurthubCertLink, err)
		}
	}
	link := h.path(yurthubCertLink)
	current, err := os.Readlink(link)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(filepath.Dir(link))
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, yurthubCertPrefix) && name != filepath.Base(link) && name != filepath.Base(current) {
			err = errors.Join(err, atomicfile.Remove(filepath.Join(filepath.Dir(link), name)))
		}
	}
	return err
}

// EnsureYurthubCertificate gives a new edge node's yurthub a first serving certificate. yurthub would wait for one from
// the cluster, and looks for it only every 5 s. This one has no names, so yurthub replaces it while it already runs.
func (h Host) EnsureYurthubCertificate() error {
	if _, err := os.Lstat(h.path(yurthubCertLink)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := atomicfile.MkdirAll(filepath.Dir(h.path(yurthubCertLink)), 0o700); err != nil {
		return err
	}
	return h.installYurthubCertificate(&x509.Certificate{Subject: pkix.Name{CommonName: "yurthub"}})
}

// installYurthubCertificate takes the units to restart afterwards.
func (h Host) installYurthubCertificate(template *x509.Certificate, readers ...string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	cert, err := hubcert.Issue(hubcert.Names{Subject: template.Subject, DNSNames: template.DNSNames, IPAddresses: template.IPAddresses}, key.Public())
	if err != nil {
		return err
	}
	pair := string(cert) + string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}))
	if err := h.write(yurthubCertFile, 0o600, pair, readers...); err != nil {
		return err
	}
	return atomicfile.Symlink(filepath.Base(yurthubCertFile), h.path(yurthubCertLink))
}
