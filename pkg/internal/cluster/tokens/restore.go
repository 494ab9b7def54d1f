package tokens

import (
	"context"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	tokenapi "k8s.io/cluster-bootstrap/token/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

// DeleteAll deletes every bootstrap token, kubeadm's too, and the certificate requests made with them.
// A restore calls it, because the backup may contain tokens that were deleted since.
func DeleteAll(ctx context.Context, s *session.Session) error {
	err := s.API.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace(metav1.NamespaceSystem), client.MatchingFields{"type": string(corev1.SecretTypeBootstrapToken)})
	if err != nil {
		return err
	}
	var requests certificatesv1.CertificateSigningRequestList
	if err := s.API.List(ctx, &requests); err != nil {
		return err
	}
	for _, request := range requests.Items {
		if strings.HasPrefix(request.Spec.Username, tokenapi.BootstrapUserPrefix) {
			if err := s.API.Delete(ctx, &request); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
