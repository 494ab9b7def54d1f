// Package settings makes the ConfigMaps and Secrets that a daemon reads part of its pod template. Each
// content gets an immutable copy under a name of its own, so other content makes another template.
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

// The kinds that hold settings.
const (
	ConfigMap Kind = "ConfigMap"
	Secret    Kind = "Secret"
)

// Ref names a ConfigMap or a Secret: an original, as an image ships it, or a copy.
type Ref struct {
	Kind      Kind
	Namespace string
	Name      string
}

// copySuffix ends the name of a copy.
var copySuffix = regexp.MustCompile(`-rev-[0-9a-f]{10}$`)

func (r Ref) String() string { return string(r.Kind) + " " + r.Namespace + "/" + r.Name }

// Original returns what a copy was made from. An original is its own.
func (r Ref) Original() Ref {
	r.Name = copySuffix.ReplaceAllString(r.Name, "")
	return r
}

// IsCopy reports whether the name is that of a copy.
func (r Ref) IsCopy() bool { return r != r.Original() }

// Named returns the ConfigMaps and Secrets that some pod templates of a namespace name, in order and each once.
func Named(namespace string, templates ...*corev1.PodTemplateSpec) []Ref {
	var refs []Ref
	for _, template := range templates {
		visit(&template.Spec, func(kind Kind, name *string) { refs = append(refs, Ref{kind, namespace, *name}) })
	}
	return Sorted(refs)
}

// Sorted sorts refs, and drops the repeated ones.
func Sorted(refs []Ref) []Ref {
	slices.SortFunc(refs, func(a, b Ref) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(refs)
}

// Rename returns a copy of a template that names to(r) wherever it named r.
func Rename(namespace string, template *corev1.PodTemplateSpec, to func(Ref) Ref) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	visit(&template.Spec, func(kind Kind, name *string) { *name = to(Ref{kind, namespace, *name}).Name })
	return template
}

// Unversioned returns a copy of a template that names only originals.
func Unversioned(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	return Rename("", template, Ref.Original)
}

// Like returns a copy of a template that names the same versions as model, of the settings that both name.
func Like(template, model *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	versions := Named("", model)
	return Rename("", template, func(r Ref) Ref {
		at := slices.IndexFunc(versions, func(version Ref) bool { return version.Original() == r.Original() })
		if at < 0 {
			return r
		}
		return versions[at]
	})
}

// visit calls do with each field of a pod that names a ConfigMap or a Secret. Kubernetes' own
// visitors hand out only the names' values.
func visit(pod *corev1.PodSpec, do func(Kind, *string)) {
	named := func(kind Kind, name *string) {
		if *name != "" {
			do(kind, name)
		}
	}
	for i := range pod.ImagePullSecrets {
		named(Secret, &pod.ImagePullSecrets[i].Name)
	}
	podutil.VisitContainers(pod, podutil.AllContainers, func(c *corev1.Container, _ podutil.ContainerType) bool {
		visitEnv(c, named)
		return true
	})
	for i := range pod.Volumes {
		visitVolume(&pod.Volumes[i].VolumeSource, named)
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
