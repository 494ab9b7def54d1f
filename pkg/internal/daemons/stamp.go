package daemons

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// stampAnnotation is what earlier releases put on a pod template to restart its pods for new settings.
// A template that has it keeps it, as taking it off would restart them again.
const stampAnnotation = "apps.yurtadm.io/settings"

func (d Daemon) stamp() string {
	if d.Base == nil {
		return ""
	}
	return d.Base.Annotations[stampAnnotation]
}

// SetBase replaces the daemon's own template, and keeps its settings stamp.
func (d Daemon) SetBase(template *corev1.PodTemplateSpec) {
	d.Spec.Template = withStamp(template, d.stamp())
}

func withStamp(template *corev1.PodTemplateSpec, stamp string) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	if delete(template.Annotations, stampAnnotation); stamp != "" {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, stampAnnotation, stamp)
	}
	return template
}
