package metricsserver

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

const (
	day = 24 * time.Hour
	// validity is that of the cluster's CA.
	validity    = 3650 * day
	renewBefore = 30 * day
	serverName  = metrics.Name + "." + metrics.Namespace + ".svc"
)

// ensureSecret keeps metrics-server's serving certificate, and the CA of its sidecar, metrics-gateway. Each is
// self-signed, and has one client. owner is the cluster image's template for metrics-server's pod.
func (r *reconciler) ensureSecret(ctx context.Context, owner *corev1.PodTemplate) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: metricsServerMeta()}
	_, err := controllerutil.CreateOrUpdate(ctx, r.api, secret, func() error {
		data := secret.Data
		if !r.isUsable(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey]) || !r.isUsable(data[metrics.GatewayCAKey], data[metrics.GatewayCAKey]) {
			serving, servingKey, servingErr := r.selfSign(&x509.Certificate{Subject: pkix.Name{CommonName: serverName}, DNSNames: []string{serverName}})
			ca, caKey, caErr := r.selfSign(&x509.Certificate{Subject: pkix.Name{CommonName: "metrics-gateway"}, IsCA: true, KeyUsage: x509.KeyUsageCertSign})
			if err := errors.Join(servingErr, caErr); err != nil {
				return err
			}
			secret.Data = map[string][]byte{corev1.TLSCertKey: serving, corev1.TLSPrivateKeyKey: servingKey, metrics.GatewayCAKey: slices.Concat(ca, caKey)}
		}
		return controllerutil.SetOwnerReference(owner, secret, r.api.Scheme())
	})
	return secret, err
}

func (r *reconciler) isUsable(certPEM, keyPEM []byte) bool {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	return err == nil && r.now().After(pair.Leaf.NotBefore) && r.now().Add(renewBefore).Before(pair.Leaf.NotAfter)
}

func (r *reconciler) selfSign(template *x509.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = r.now().Add(-day), r.now().Add(validity), true
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	certPEM, certErr := cert.EncodeCertificates(&x509.Certificate{Raw: der})
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, errors.Join(certErr, keyErr)
}
