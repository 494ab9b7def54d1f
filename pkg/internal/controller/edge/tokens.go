package edge

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	tokenapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// usedTokenAnnotation names where the key is kept that a replacement token has admitted. That is on the
// list of removed nodes, which outlasts the Node and changes in one write with the old holder's entry.
func usedTokenAnnotation(csr *request) string {
	return nodeconfig.UsedTokenPrefix + strings.TrimPrefix(csr.Spec.Username, tokenapi.BootstrapUserPrefix)
}

// useToken binds a replacement token to the applicant's key.
func (a applicant) useToken(list *corev1.ConfigMap) {
	if a.grant.Replaces() != "" {
		metav1.SetMetaDataAnnotation(&list.ObjectMeta, a.tokenAnnotation, a.key)
	}
}
