package edge

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	tokenapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// usedTokenAnnotation returns the annotation that stores the key which used a replacement token, that is
// a join token that lets one new machine take an existing node's name. The annotation is on the
// ConfigMap of revoked nodes, which outlives the Node, and is updated in the same write that revokes the old
// node's certificates.
func usedTokenAnnotation(csr *signingRequest) string {
	return nodeconfig.UsedTokenPrefix + strings.TrimPrefix(csr.Spec.Username, tokenapi.BootstrapUserPrefix)
}

// bindToken binds a replacement token to the joining machine's key.
func (a joinRequest) bindToken(revokedNodes *corev1.ConfigMap) {
	if a.tokenScope.NodeToReplace() != "" {
		metav1.SetMetaDataAnnotation(&revokedNodes.ObjectMeta, a.tokenAnnotation, a.keyDigest)
	}
}
