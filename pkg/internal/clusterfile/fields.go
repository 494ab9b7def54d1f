package clusterfile

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
)

// field is a key that a mapping may have.
type field struct {
	name  string
	doc   string
	typ   reflect.Type
	index []int
}

func (f field) isUnused() bool { return f.typ == reflect.TypeFor[unused]() }

// fieldsOf lists the keys of a struct by its json tags, with those that have no effect here marked.
func fieldsOf(t reflect.Type) []field {
	ignored := ignoredKubeadmFields(t)
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name != "" && name != "-" && !slices.ContainsFunc(ignored, func(f field) bool { return f.name == name }) {
			fields = append(fields, field{name, f.Tag.Get("doc"), f.Type, f.Index})
		}
	}
	return append(fields, ignored...)
}

// ignoredKubeadmFields are those that the image decides, and those that only older versions have.
func ignoredKubeadmFields(t reflect.Type) []field {
	ignore := func(reason string, names ...string) (fields []field) {
		for _, name := range names {
			fields = append(fields, field{name: name, doc: reason, typ: reflect.TypeFor[unused]()})
		}
		return fields
	}
	const pinned = "the cluster image decides that"
	switch t {
	case reflect.TypeFor[kubeadm.ClusterConfiguration]():
		return append(ignore(pinned, "kubernetesVersion", "imageRepository", "useHyperKubeImage"),
			ignore("certificates are kept in /etc/kubernetes/pki", "certificatesDir")...)
	case reflect.TypeFor[kubeadm.DNS]():
		return ignore(pinned, "imageRepository", "imageTag", "type")
	case reflect.TypeFor[kubeadm.LocalEtcd]():
		return ignore(pinned, "imageRepository", "imageTag")
	case reflect.TypeFor[kubeadm.APIServer]():
		return ignore("yurtadm does its own waiting", "timeoutForControlPlane")
	case reflect.TypeFor[kubeadm.Discovery]():
		return ignore("yurtadm does its own waiting", "timeout")
	}
	return nil
}

// readsItself is true of types such as durations and quantities, which are structs but are written as text.
func readsItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}
