package daemons

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// restartAnnotation is what earlier releases set on a pod template to restart its pods when a ConfigMap or Secret
// changed. A template that has it keeps it, because removing it would restart the pods again.
const restartAnnotation = "apps.yurtadm.io/settings"

func (d Daemon) restartAnnotationValue() string {
	if d.BaseTemplate == nil {
		return ""
	}
	return d.BaseTemplate.Annotations[restartAnnotation]
}

// SetBaseTemplate replaces the daemon's base template, and keeps its restart annotation.
func (d Daemon) SetBaseTemplate(template *corev1.PodTemplateSpec) {
	d.Spec.Template = withRestartAnnotation(template, d.restartAnnotationValue())
}

func withRestartAnnotation(template *corev1.PodTemplateSpec, value string) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	if delete(template.Annotations, restartAnnotation); value != "" {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, restartAnnotation, value)
	}
	return template
}
