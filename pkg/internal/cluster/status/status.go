// Package status checks a cluster, and reports the problems that it finds. It first observes, and
// each check is then a pure function of what was observed.
package status

import (
	"k8s.io/apimachinery/pkg/labels"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Status is the state of a cluster. Its JSON is a public format: fields are only ever added.
// Name, Image, ControlPlanes and Etcd are empty for a cluster that yurtadm did not create.
type Status struct {
	APIVersion    string               `json:"apiVersion"`
	Kind          string               `json:"kind"`
	Name          string               `json:"name"`
	Image         *ImageStatus         `json:"image,omitempty"`
	ControlPlanes []ControlPlaneStatus `json:"controlPlanes"`
	Etcd          []EtcdMemberStatus   `json:"etcd"`
	Pools         []PoolStatus         `json:"pools"`
	Nodes         []NodeStatus         `json:"nodes"`
	// Findings are all problems and warnings, the most severe first.
	Findings []Finding `json:"findings"`
	// Problems and Warnings are the findings of each severity as text, with one line for each cause.
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`
	// Transient lists nodes and daemons' pods that have been down for less than a minute.
	Transient []string `json:"transient"`
	// TransientFindings are the findings that Transient describes.
	TransientFindings []Finding `json:"transientFindings,omitempty"`
	// Omitted counts the pools that a filter has left out. It is absent unless the Status is filtered by pool.
	Omitted *Omitted `json:"omitted,omitempty"`
}

// ImageStatus names a cluster image.
type ImageStatus struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// ControlPlaneStatus reports whether a control plane's API server is ready.
type ControlPlaneStatus struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	Ready   bool   `json:"ready"`
	Problem string `json:"problem,omitempty"`
}

// EtcdMemberStatus is one member of etcd.
type EtcdMemberStatus struct {
	Name    string `json:"name"`
	Voting  bool   `json:"voting"`
	Leader  bool   `json:"leader"`
	Healthy bool   `json:"healthy"`
	// Unknown is set if yurtadm could not log in to the member's host. The member may be healthy.
	Unknown bool   `json:"unknown,omitempty"`
	Version string `json:"version,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// PoolStatus is one pool.
type PoolStatus struct {
	Name   string     `json:"name"`
	Labels labels.Set `json:"labels,omitempty"`
	// Image is absent while the pool follows the cluster's image.
	Image        *ImageStatus        `json:"image,omitempty"`
	Nodes        int                 `json:"nodes"`
	Ready        int                 `json:"ready"`
	Daemons      []DaemonStatus      `json:"daemons"`
	Applications []ApplicationStatus `json:"applications,omitempty"`
}

// ApplicationStatus is one per-pool application in one pool.
type ApplicationStatus struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Version is the pool's target version, Installed is the one that Helm has applied last, and Phase is that of the rollout.
	Version   string     `json:"version"`
	Installed string     `json:"installed"`
	Phase     apps.Phase `json:"phase"`
	// OwnVersion is true if the application was upgraded or rolled back separately.
	OwnVersion bool `json:"ownVersion,omitempty"`
}

// DaemonStatus is one daemon in one pool.
type DaemonStatus struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Version is the pool's target version, and Phase is the phase of its rollout.
	Version string     `json:"version"`
	Phase   apps.Phase `json:"phase,omitempty"`
	// OwnVersion is true if the daemon was upgraded or rolled back separately, so its version is not from the
	// pool's image.
	OwnVersion bool `json:"ownVersion,omitempty"`
	// Running counts the existing pods.
	Running []RunningVersion `json:"running"`
}

// RunningVersion counts the pods of one version.
type RunningVersion struct {
	Version string `json:"version"`
	Pods    int    `json:"pods"`
	Ready   int    `json:"ready"`
}

// NodeStatus is one node.
type NodeStatus struct {
	Name         string `json:"name"`
	Address      string `json:"address"`
	ControlPlane bool   `json:"controlPlane"`
	// Schedulable is true for a control plane that has no taint against workloads.
	Schedulable bool   `json:"schedulable,omitempty"`
	Pool        string `json:"pool,omitempty"`
	Ready       bool   `json:"ready"`
	Offline     bool   `json:"offline"`
	Kubelet     string `json:"kubelet"`
}
