// Package v1beta2 defines the NodePool kind, with the group, names and fields that OpenYurt's
// components expect.
//
// +kubebuilder:object:generate=true
// +groupName=apps.openyurt.io
package v1beta2

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of this API.
var GroupVersion = schema.GroupVersion{Group: "apps.openyurt.io", Version: "v1beta2"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &NodePool{}, &NodePoolList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

const (
	// NodePoolLabel on a node holds the name of its pool.
	NodePoolLabel = "apps.openyurt.io/nodepool"
	// EdgeWorkerLabel on a node is "true" at the edge and "false" elsewhere.
	EdgeWorkerLabel = "openyurt.io/is-edge-worker"
)

// NodePoolType describes where a pool's nodes are.
//
// +kubebuilder:validation:Enum=Edge;Cloud
type NodePoolType string

const (
	// Edge nodes may lose their connection to the control plane.
	Edge NodePoolType = "Edge"
	// Cloud nodes are located with the control plane.
	Cloud NodePoolType = "Cloud"
)

// NodePool is a group of nodes: those whose label apps.openyurt.io/nodepool holds its name.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=np
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="a pool's name is a label value, so it has at most 63 characters"
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.type`
// +kubebuilder:printcolumn:name="ReadyNodes",type=integer,JSONPath=`.status.readyNodeNum`
// +kubebuilder:printcolumn:name="NotReadyNodes",type=integer,JSONPath=`.status.unreadyNodeNum`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type NodePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec defines what the pool's nodes have in common.
	// +kubebuilder:default={}
	// +optional
	Spec NodePoolSpec `json:"spec,omitzero"`
	// Status counts the pool's nodes.
	// +optional
	Status NodePoolStatus `json:"status,omitzero"`
}

// NodePoolList is a list of NodePools.
//
// +kubebuilder:object:root=true
type NodePoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []NodePool `json:"items"`
}

// NodePoolSpec defines what a pool's nodes have in common.
type NodePoolSpec struct {
	// Type is Edge, the default, or Cloud.
	// +kubebuilder:default=Edge
	// +optional
	Type NodePoolType `json:"type,omitempty"`
	// HostNetwork indicates to OpenYurt's components that the pool has no pod network. yurtadm does not read it.
	// +optional
	HostNetwork bool `json:"hostNetwork,omitempty"`
	// Labels are applied to each of the pool's nodes.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are applied to each of the pool's nodes.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
	// Taints are applied to each of the pool's nodes.
	// +listType=atomic
	// +optional
	Taints []corev1.Taint `json:"taints,omitempty"`
}

// NodePoolStatus counts a pool's nodes.
type NodePoolStatus struct {
	// ReadyNodeNum is how many of the pool's nodes are Ready.
	// +optional
	ReadyNodeNum int32 `json:"readyNodeNum"`
	// UnreadyNodeNum is how many are not.
	// +optional
	UnreadyNodeNum int32 `json:"unreadyNodeNum"`
	// Nodes lists the pool's nodes.
	// +listType=atomic
	// +optional
	Nodes []string `json:"nodes,omitempty"`
}
