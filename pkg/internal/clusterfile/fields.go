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

func (f field) isIgnored() bool { return f.typ == reflect.TypeFor[ignoredField]() }

// fieldsOf lists the keys of a struct by its json tags. Keys that yurtadm ignores have the type ignoredField.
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

// ignoredKubeadmFields returns the fields that the cluster image determines, and those that exist only in older
// kubeadm API versions.
func ignoredKubeadmFields(t reflect.Type) []field {
	ignore := func(reason string, names ...string) (fields []field) {
		for _, name := range names {
			fields = append(fields, field{name: name, doc: reason, typ: reflect.TypeFor[ignoredField]()})
		}
		return fields
	}
	const setByImage = "it is determined by the cluster image"
	switch t {
	case reflect.TypeFor[kubeadm.ClusterConfiguration]():
		return append(ignore(setByImage, "kubernetesVersion", "imageRepository", "useHyperKubeImage"),
			ignore("certificates are stored in /etc/kubernetes/pki", "certificatesDir")...)
	case reflect.TypeFor[kubeadm.DNS]():
		return ignore(setByImage, "imageRepository", "imageTag", "type")
	case reflect.TypeFor[kubeadm.LocalEtcd]():
		return ignore(setByImage, "imageRepository", "imageTag")
	case reflect.TypeFor[kubeadm.APIServer]():
		return ignore("yurtadm uses its own timeouts", "timeoutForControlPlane")
	case reflect.TypeFor[kubeadm.Discovery]():
		return ignore("yurtadm uses its own timeouts", "timeout")
	}
	return nil
}

// isUnmarshaler reports whether t implements json.Unmarshaler, like durations and quantities, which are structs
// but are written as strings.
func isUnmarshaler(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}
