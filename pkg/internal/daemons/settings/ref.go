// Package settings versions the ConfigMaps and Secrets that a daemon reads together with its pod template.
// Each content of an original object NAME gets an immutable copy NAME-rev-HASH, and templates reference the copy.
// So changing the content changes the template.
package settings

import (
	"cmp"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// Kind is ConfigMap or Secret.
type Kind string

// The kinds of object that are copied.
const (
	ConfigMap Kind = "ConfigMap"
	Secret    Kind = "Secret"
)

// Ref names a ConfigMap or a Secret: an original, as it is in a cluster image, or an immutable copy of one.
type Ref struct {
	Kind      Kind
	Namespace string
	Name      string
}

// copySuffix matches the end of the name of a copy.
var copySuffix = regexp.MustCompile(`-rev-[0-9a-f]{10}$`)

func (r Ref) String() string { return string(r.Kind) + " " + r.Namespace + "/" + r.Name }

// Original returns what a copy was made from. For an original, it returns r.
func (r Ref) Original() Ref {
	r.Name = copySuffix.ReplaceAllString(r.Name, "")
	return r
}

// IsCopy reports whether the name is that of a copy.
func (r Ref) IsCopy() bool { return r != r.Original() }

// ReferencedBy returns the ConfigMaps and Secrets that the pod templates reference, sorted and without duplicates.
func ReferencedBy(namespace string, templates ...*corev1.PodTemplateSpec) []Ref {
	var refs []Ref
	for _, template := range templates {
		visit(&template.Spec, func(kind Kind, name *string) { refs = append(refs, Ref{kind, namespace, *name}) })
	}
	return SortUnique(refs)
}

// SortUnique sorts refs, and removes duplicates.
func SortUnique(refs []Ref) []Ref {
	slices.SortFunc(refs, func(a, b Ref) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(refs)
}

// Rename returns a copy of a template with each reference r replaced by to(r).
func Rename(namespace string, template *corev1.PodTemplateSpec, to func(Ref) Ref) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	visit(&template.Spec, func(kind Kind, name *string) { *name = to(Ref{kind, namespace, *name}).Name })
	return template
}

// WithOriginalNames returns a template without the hash suffixes in its ConfigMap and Secret names.
func WithOriginalNames(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	return Rename("", template, Ref.Original)
}

// WithCopyNamesOf returns a template with other's hash suffixes, for the ConfigMaps and Secrets that both reference.
func WithCopyNamesOf(template, other *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	copies := ReferencedBy("", other)
	return Rename("", template, func(r Ref) Ref {
		at := slices.IndexFunc(copies, func(ref Ref) bool { return ref.Original() == r.Original() })
		if at < 0 {
			return r
		}
		return copies[at]
	})
}

// visit calls do with a pointer to each field of a pod that references a ConfigMap or a Secret. Kubernetes'
// own visitors pass only the values.
func visit(pod *corev1.PodSpec, do func(Kind, *string)) {
	visitNonEmpty := func(kind Kind, name *string) {
		if *name != "" {
			do(kind, name)
		}
	}
	for i := range pod.ImagePullSecrets {
		visitNonEmpty(Secret, &pod.ImagePullSecrets[i].Name)
	}
	podutil.VisitContainers(pod, podutil.AllContainers, func(c *corev1.Container, _ podutil.ContainerType) bool {
		visitEnv(c, visitNonEmpty)
		return true
	})
	for i := range pod.Volumes {
		visitVolume(&pod.Volumes[i].VolumeSource, visitNonEmpty)
	}
}

func visitEnv(c *corev1.Container, do func(Kind, *string)) {
	for _, source := range c.EnvFrom {
		if source.ConfigMapRef != nil {
			do(ConfigMap, &source.ConfigMapRef.Name)
		}
		if source.SecretRef != nil {
			do(Secret, &source.SecretRef.Name)
		}
	}
	for _, variable := range c.Env {
		source := cmp.Or(variable.ValueFrom, &corev1.EnvVarSource{})
		if source.ConfigMapKeyRef != nil {
			do(ConfigMap, &source.ConfigMapKeyRef.Name)
		}
		if source.SecretKeyRef != nil {
			do(Secret, &source.SecretKeyRef.Name)
		}
	}
}

func visitVolume(v *corev1.VolumeSource, do func(Kind, *string)) {
	var secret *corev1.LocalObjectReference
	switch {
	case v.ConfigMap != nil:
		do(ConfigMap, &v.ConfigMap.Name)
	case v.Secret != nil:
		do(Secret, &v.Secret.SecretName)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.ConfigMap != nil {
				do(ConfigMap, &source.ConfigMap.Name)
			}
			if source.Secret != nil {
				do(Secret, &source.Secret.Name)
			}
		}
	case v.AzureFile != nil:
		do(Secret, &v.AzureFile.SecretName)
	case v.CSI != nil:
		secret = v.CSI.NodePublishSecretRef
	case v.CephFS != nil:
		secret = v.CephFS.SecretRef
	case v.Cinder != nil:
		secret = v.Cinder.SecretRef
	case v.FlexVolume != nil:
		secret = v.FlexVolume.SecretRef
	case v.ISCSI != nil:
		secret = v.ISCSI.SecretRef
	case v.RBD != nil:
		secret = v.RBD.SecretRef
	case v.ScaleIO != nil:
		secret = v.ScaleIO.SecretRef
	case v.StorageOS != nil:
		secret = v.StorageOS.SecretRef
	}
	if secret != nil {
		do(Secret, &secret.Name)
	}
}
