// Package retired finds the daemons, applications and objects that came from a cluster image, and that no image in use
// has any more. It removes none of them.
package retired

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

var (
	namespaceKind   = schema.GroupKind{Kind: "Namespace"}
	claimKind       = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	volumeKind      = schema.GroupKind{Kind: "PersistentVolume"}
	crdKind         = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	daemonKind      = schema.GroupKind{Group: apps.GroupVersion.Group, Kind: "UnitedDaemonSet"}
	applicationKind = schema.GroupKind{Group: apps.GroupVersion.Group, Kind: "PoolApplication"}
)

// ID identifies an object. An ID from a manifest always has a namespace, because only the API server knows whether its
// kind needs one.
type ID struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func newID(kind schema.GroupKind, namespace, name string) ID {
	return ID{kind.Group, kind.Kind, namespace, name}
}

func idOf(object *unstructured.Unstructured) ID {
	return newID(object.GroupVersionKind().GroupKind(), object.GetNamespace(), object.GetName())
}

func (id ID) groupKind() schema.GroupKind { return schema.GroupKind{Group: id.Group, Kind: id.Kind} }

func (id ID) inNamespace(namespace string) ID {
	id.Namespace = namespace
	return id
}

// String has the form that ParseNames accepts.
func (id ID) String() string { return path.Join(id.Kind, id.Namespace, id.Name) }

// idSet has IDs from manifests, and can be asked for the ID of a live object.
type idSet struct{ ids, namespaces sets.Set[ID] }

func newIDSet() idSet { return idSet{sets.New[ID](), sets.New[ID]()} }

func (s idSet) add(ids ...ID) {
	for _, id := range ids {
		s.ids.Insert(id, id.inNamespace(""))
		s.namespaces.Insert(newID(namespaceKind, "", id.Namespace))
	}
}

// has is also true for the namespace of an object in the set.
func (s idSet) has(id ID) bool { return s.ids.Has(id) || s.namespaces.Has(id) }

// Name is how a user names an object: KIND/NAME or KIND/NAMESPACE/NAME.
type Name string

// ParseNames accepts a kind in any case, and kubectl's short names of the kinds that are kept by default.
func ParseNames(texts []string) (names []Name, err error) {
	for _, text := range texts {
		name, err := parseName(text)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

func parseName(text string) (Name, error) {
	parts := strings.Split(text, "/")
	if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
		return "", fmt.Errorf("%q does not name an object\nwrite KIND/NAME or KIND/NAMESPACE/NAME as the plan shows it, such as pvc/shop/receipts", text)
	}
	kind := strings.ToLower(parts[0])
	short := map[string]schema.GroupKind{"pvc": claimKind, "pv": volumeKind, "ns": namespaceKind, "crd": crdKind}
	parts[0] = cmp.Or(strings.ToLower(short[kind].Kind), kind)
	return Name(strings.Join(parts, "/")), nil
}

func (id ID) name() Name { return Name(path.Join(strings.ToLower(id.Kind), id.Namespace, id.Name)) }

// isNeededByCluster reports whether the cluster needs an object in order to run. An image may lack one because it is older
// than the cluster's addon, or replaces the pod network.
func isNeededByCluster(id ID) bool {
	isOwnName := strings.HasPrefix(id.Name, "yurtadm") || strings.HasPrefix(id.Name, "yurt-") ||
		strings.HasSuffix(id.Name, ".yurtadm.io") || strings.HasSuffix(id.Name, ".openyurt.io")
	switch {
	case id.groupKind() == namespaceKind:
		return isOwnName || id.Name == metav1.NamespaceDefault || strings.HasPrefix(id.Name, "kube-")
	case id.groupKind() == applicationKind:
		return false
	case id.Kind == "ServiceAccount" && id.Name == "default": // Kubernetes creates it again.
		return true
	case id.Kind == "NodePool" || id.Kind == "Node" || strings.HasPrefix(id.Namespace, "yurtadm"):
		return true
	case id.Namespace == "" || strings.HasPrefix(id.Namespace, "kube-"):
		return isOwnName || slices.Contains([]string{"programs", "pod-network", "cni", "kube-proxy", "coredns", "kube-dns"}, id.Name)
	}
	return false
}
