package edge

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// pendingCredentialID is the placeholder for a join's certificate in the list of revoked nodes, from approval
// until it is issued. Each entry of that list has a node name and the IDs of the certificates that are still
// allowed for the name. Removing the node clears the placeholder with the rest of the entry, and a placeholder is
// used only once. The public key that is recorded on the Node would not work as a placeholder: the Node still
// exists after a removal has started, and a machine may join again with the same key.
func pendingCredentialID(csr *signingRequest) string { return "CSR=" + string(csr.UID) }

func isIssuedNodeCert(csr *signingRequest) bool {
	return csr.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && len(csr.Status.Certificate) > 0
}

func (a api) allowIssuedCertificate(ctx context.Context, csr *signingRequest) (reconcile.Result, error) {
	return reconcile.Result{}, a.updateRevokedNodes(ctx, func(list *corev1.ConfigMap) { allowIssuedCertificate(list.Data, csr) })
}

// allowIssuedCertificate allows a certificate that a new node with a revoked node's name got by joining or by renewal.
// An entry keeps only its newest IDs, but processing an old request again cannot bring one back: a renewal is allowed
// only while the certificate that requested it is listed, and that older certificate is dropped first.
func allowIssuedCertificate(revoked nodeconfig.RevokedNodes, csr *signingRequest) {
	chain, err := cert.ParseCertsPEM(csr.Status.Certificate)
	if err != nil {
		return
	}
	user := chain[0].Subject.CommonName
	name, isNode := strings.CutPrefix(user, nodeconfig.NodeUserPrefix)
	if !isNode {
		return
	}
	allowed := strings.Fields(revoked[name])
	if i := slices.Index(allowed, pendingCredentialID(csr)); i >= 0 {
		revoked[name] = strings.Join(slices.Delete(allowed, i, i+1), " ")
	} else if requester := csr.Spec.Extra[nodeconfig.CredentialIDKey]; csr.Spec.Username != user || len(requester) != 1 || !slices.Contains(allowed, requester[0]) {
		return
	}
	revoked.Allow(name, nodeconfig.CredentialID(chain[0].Raw))
}

func (a api) updateRevokedNodes(ctx context.Context, edit func(list *corev1.ConfigMap)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		configMap, err := a.configMap(ctx, nodeconfig.RevokedNodesConfigMap)
		if err != nil {
			return err
		}
		if format, set := configMap.Annotations[nodeconfig.FormatAnnotation]; set && format != nodeconfig.APIVersion {
			return fmt.Errorf("the ConfigMap kube-system/%s has the format %q, not %s; upgrade the controller", configMap.Name, format, nodeconfig.APIVersion)
		}
		edited := configMap.DeepCopy()
		if edited.Data == nil {
			edited.Data = nodeconfig.RevokedNodes{}
		}
		if edit(edited); maps.Equal(edited.Data, configMap.Data) && maps.Equal(edited.Annotations, configMap.Annotations) {
			return nil
		}
		return a.Update(ctx, edited)
	})
}
