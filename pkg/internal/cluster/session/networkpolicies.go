package session

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
)

// PoliciesToEnforce returns the cluster's NetworkPolicies, or none if the user has turned enforcement off.
func (s *Session) PoliciesToEnforce(ctx context.Context) ([]networkingv1.NetworkPolicy, error) {
	var policies networkingv1.NetworkPolicyList
	if err := s.API.List(ctx, &policies); err != nil || len(policies.Items) == 0 {
		return nil, err
	}
	if kubeSystem, err := s.ReadKubeSystem(ctx); err != nil || feature.NetworkPolicy.IsDisabled(kubeSystem.Labels) {
		return nil, err
	}
	return policies.Items, nil
}

// ReadKubeSystem returns the namespace whose labels turn features off. It is empty, and not nil, after an error.
func (s *Session) ReadKubeSystem(ctx context.Context) (*corev1.Namespace, error) {
	var kubeSystem corev1.Namespace
	err := s.API.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &kubeSystem)
	return &kubeSystem, err
}
