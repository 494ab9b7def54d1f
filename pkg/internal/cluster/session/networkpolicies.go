package session

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/netpol"
)

// PoliciesToEnforce returns the cluster's NetworkPolicies, or none if the user has turned enforcement off.
func (s *Session) PoliciesToEnforce(ctx context.Context) ([]networkingv1.NetworkPolicy, error) {
	var policies networkingv1.NetworkPolicyList
	if err := s.API.List(ctx, &policies); err != nil || len(policies.Items) == 0 {
		return nil, err
	}
	var kubeSystem corev1.Namespace
	if err := s.API.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &kubeSystem); err != nil || netpol.IsDisabled(&kubeSystem) {
		return nil, err
	}
	return policies.Items, nil
}
