package render

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
)

// KubeadmObjects returns the ConfigMaps and RBAC objects that "kubeadm init" creates, with only their kinds and names.
func KubeadmObjects() []ExpectedObject {
	var all []ExpectedObject
	add := func(kind schema.GroupVersionKind, namespace string, names ...string) {
		for _, name := range names {
			object := &unstructured.Unstructured{}
			object.SetGroupVersionKind(kind)
			object.SetNamespace(namespace)
			object.SetName(name)
			all = append(all, ExpectedObject{Object: object, DefinedBy: "kubeadm", DriftPolicy: ManagedSeparately})
		}
	}
	configMap, rbac := corev1.SchemeGroupVersion.WithKind("ConfigMap"), rbacv1.SchemeGroupVersion
	add(configMap, metav1.NamespaceSystem, constants.KubeadmConfigConfigMap, constants.KubeletBaseConfigurationConfigMap)
	add(configMap, metav1.NamespacePublic, "cluster-info")
	for _, kind := range []string{"Role", "RoleBinding"} {
		add(rbac.WithKind(kind), metav1.NamespaceSystem, "kubeadm:nodes-kubeadm-config", constants.KubeletBaseConfigMapRole)
		add(rbac.WithKind(kind), metav1.NamespacePublic, "kubeadm:bootstrap-signer-clusterinfo")
	}
	add(rbac.WithKind("ClusterRole"), "", constants.GetNodesClusterRoleName)
	add(rbac.WithKind("ClusterRoleBinding"), "", constants.GetNodesClusterRoleName, constants.NodeKubeletBootstrap,
		constants.NodeAutoApproveBootstrapClusterRoleBinding, constants.NodeAutoApproveCertificateRotationClusterRoleBinding)
	return all
}
