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

// ticket stands in a listed name's entry for the certificate of a join, from its approval until it is
// issued. A removal wipes it with the rest of the entry, and it is used once. The Node's key could do
// neither: it outlasts the start of a removal, and a machine may join again with the same key.
func ticket(csr *request) string { return "CSR=" + string(csr.UID) }

func issuedToNode(csr *request) bool {
	return csr.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && len(csr.Status.Certificate) > 0
}

func (a api) recordCredential(ctx context.Context, csr *request) (reconcile.Result, error) {
	return reconcile.Result{}, a.editRemoved(ctx, func(list *corev1.ConfigMap) { allowIssued(list.Data, csr) })
}

// allowIssued lets a listed name use a certificate that its holder got by joining or by renewing.
// Seeing a request again changes nothing: a renewed credential is newer than the one that asked for
// it, and so leaves the entry later.
func allowIssued(removed nodeconfig.Removed, csr *request) {
	chain, err := cert.ParseCertsPEM(csr.Status.Certificate)
	if err != nil {
		return
	}
	user := chain[0].Subject.CommonName
	name, isNode := strings.CutPrefix(user, nodeconfig.NodeUserPrefix)
	if !isNode {
		return
	}
	allowed := strings.Fields(removed[name])
	if i := slices.Index(allowed, ticket(csr)); i >= 0 {
		removed[name] = strings.Join(slices.Delete(allowed, i, i+1), " ")
	} else if asker := csr.Spec.Extra[nodeconfig.CredentialIDKey]; csr.Spec.Username != user || len(asker) != 1 || !slices.Contains(allowed, asker[0]) {
		return
	}
	removed.Allow(name, nodeconfig.CredentialID(chain[0].Raw))
}

func (a api) editRemoved(ctx context.Context, edit func(list *corev1.ConfigMap)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		configMap, err := a.configMap(ctx, nodeconfig.RemovedConfigMap)
		if err != nil {
			return err
		}
		if format, set := configMap.Annotations[nodeconfig.FormatAnnotation]; set && format != nodeconfig.APIVersion {
			return fmt.Errorf("the ConfigMap kube-system/%s has the format %q, not %s; upgrade the controller", configMap.Name, format, nodeconfig.APIVersion)
		}
		edited := configMap.DeepCopy()
		if edited.Data == nil {
			edited.Data = nodeconfig.Removed{}
		}
		if edit(edited); maps.Equal(edited.Data, configMap.Data) && maps.Equal(edited.Annotations, configMap.Annotations) {
			return nil
		}
		return a.Update(ctx, edited)
	})
}
