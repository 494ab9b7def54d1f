package staticpod

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestCertificatesAreRenewedAtHalfOfTheirValidity(t *testing.T) {
	const day = 24 * time.Hour
	created := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	issued := created.Add(400 * day)
	valid := func(file string, from time.Time, life time.Duration) Certificate {
		return Certificate{&x509.Certificate{NotBefore: from, NotAfter: from.Add(life)}, file}
	}
	certs := []Certificate{
		valid(nodeconfig.CACert, created, 3650*day),
		valid("/etc/kubernetes/pki/etcd/peer.crt", issued, 365*day),
		valid("/etc/kubernetes/scheduler.conf", issued, 365*day),
		valid("/etc/kubernetes/pki/somebody-elses.crt", created, day),
	}
	policy := CertificatePolicyOf(nil) // the defaults, without a kubeadm configuration
	for age, want := range map[time.Duration]RenewalUrgency{0: NotDue, 182 * day: NotDue, 183 * day: Due, 330 * day: Urgent, 900 * day: Urgent, -day: Urgent} {
		got, err := policy.CheckRenewal(certs, issued.Add(age))
		require.NoError(t, err)
		require.Equal(t, want, got, "after %s", age)
	}

	for _, wrong := range []time.Time{time.Unix(0, 0), created.AddDate(20, 0, 0)} {
		_, err := policy.CheckRenewal(certs, wrong)
		require.ErrorContains(t, err, "correct the clock")
	}

	policy.Validity.Duration = 30 * day
	shortened, err := policy.CheckRenewal(certs, issued)
	require.NoError(t, err)
	require.Equal(t, Due, shortened)
}
