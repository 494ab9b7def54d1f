package maintenance

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
)

// interruptedHost passes every check for the files that mark a certificate renewal as unfinished, and has no
// certificate but its CA.
type interruptedHost struct {
	host.Host
	ca []byte
}

func (h interruptedHost) Run(_ context.Context, cmd host.Command) error {
	if cmd.Stdout != nil {
		fmt.Fprintln(cmd.Stdout, nodeconfig.CACert, base64.StdEncoding.EncodeToString(h.ca))
	}
	return nil
}

func TestInterruptedRenewalIsUrgentUnlessClockIsWrong(t *testing.T) {
	public, key, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	withCAFrom := func(start time.Time) agent {
		ca := &x509.Certificate{NotBefore: start, NotAfter: start.AddDate(10, 0, 0)}
		der, err := x509.CreateCertificate(rand.Reader, ca, ca, public, key)
		require.NoError(t, err)
		return agent{host: interruptedHost{ca: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}}
	}
	renewal, err := withCAFrom(time.Now().AddDate(-1, 0, 0)).checkRenewal(t.Context())
	require.NoError(t, err)
	require.Equal(t, staticpod.Urgent, renewal)
	_, err = withCAFrom(time.Now().AddDate(1, 0, 0)).checkRenewal(t.Context())
	require.ErrorContains(t, err, "correct the clock")
}
