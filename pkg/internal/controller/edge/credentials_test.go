package edge

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// issue returns a request whose certificate was issued, always for the same key, and the id of its certificate.
// requesterID is the id of the certificate that a renewal is sent with, and empty for a join.
func issue(t *testing.T, name, requesterID string) (*signingRequest, string) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: nodeconfig.NodeUserPrefix + name}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, testKey().Public(), testKey())
	require.NoError(t, err)
	csr := &signingRequest{}
	csr.UID, csr.Status.Certificate = uuid.NewUUID(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	if requesterID != "" {
		csr.Spec.Username, csr.Spec.Extra = nodeconfig.NodeUserPrefix+name, map[string]certificatesv1.ExtraValue{nodeconfig.CredentialIDKey: {requesterID}}
	}
	return csr, nodeconfig.CredentialID(der)
}

func TestOnlyCertificatesOfTheCurrentNodeAreAllowed(t *testing.T) {
	// An entry lists the certificates that are allowed for a node name, so an empty one revokes them all.
	revoked := nodeconfig.RevokedNodes{"till": ""}
	join, id := issue(t, "till", "")
	// A pending ID stands in for the certificate of an approved request, until that is issued.
	revoked.Allow("till", pendingCredentialID(join))
	allowIssuedCertificate(revoked, join)
	require.Equal(t, id, revoked["till"])

	history := []*signingRequest{join}
	replayChangesNothing := func() {
		t.Helper()
		before := maps.Clone(revoked)
		for _, csr := range history {
			allowIssuedCertificate(revoked, csr)
			require.Equal(t, before, revoked)
		}
	}
	for range 6 {
		var renewal *signingRequest
		renewal, id = issue(t, "till", id)
		allowIssuedCertificate(revoked, renewal)
		require.False(t, revoked.IsRevoked("till", id))
		history = append(history, renewal)
		replayChangesNothing()
	}

	approved, _ := issue(t, "till", "")
	revoked.Allow("till", pendingCredentialID(approved))
	renewing, _ := issue(t, "till", id)
	unlisted, _ := issue(t, "scale", id)
	history = append(history, approved, renewing, unlisted)
	revoked["till"] = ""
	replayChangesNothing()

	rejoin, id := issue(t, "till", "")
	revoked.Allow("till", pendingCredentialID(rejoin))
	replayChangesNothing()
	allowIssuedCertificate(revoked, rejoin)
	require.Equal(t, nodeconfig.RevokedNodes{"till": id}, revoked)
}
