package daemons

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// restartAnnotation is what earlier releases set on a pod template to restart its pods when a ConfigMap or Secret
// changed. A template that has it keeps it, because removing it would restart the pods again.
const restartAnnotation = "apps.yurtadm.io/settings"

func (d Daemon) restartValue() string {
	if d.Base == nil {
		return ""
	}
	return d.Base.Annotations[restartAnnotation]
}

// SetBase replaces the daemon's base template, and keeps its restart annotation.
func (d Daemon) SetBase(template *corev1.PodTemplateSpec) {
	d.Spec.Template = withRestartAnnotation(template, d.restartValue())
}

func withRestartAnnotation(template *corev1.PodTemplateSpec, value string) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	if delete(template.Annotations, restartAnnotation); value != "" {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, restartAnnotation, value)
	}
	return template
}
