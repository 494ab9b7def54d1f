package daemons

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// stampAnnotation on a pod template names the settings that its pods read from elsewhere when they
// start. A new value makes a new revision, so the controller replaces the pods.
const stampAnnotation = "apps.yurtadm.io/settings"

// Stamp returns the daemon's settings stamp, which is empty until its settings first change.
func (d Daemon) Stamp() string {
	if d.Base == nil {
		return ""
	}
	return d.Base.Annotations[stampAnnotation]
}

// SetStamp gives the template and every subset a settings stamp. Pools keep their versions.
func (d Daemon) SetStamp(stamp string) error {
	if d.Spec.Template == nil {
		return fmt.Errorf("%s has no template of its own", d.Key())
	}
	d.Spec.Template = withStamp(d.Spec.Template, stamp)
	d.Base = d.Spec.Template
	for _, subset := range d.Spec.Subsets {
		if template, err := d.templateOf(subset); err != nil || template.Annotations[stampAnnotation] == stamp {
			continue
		}
		var patch map[string]any
		err := json.Unmarshal(subset.Patch.Raw, &patch)
		if err == nil {
			err = unstructured.SetNestedField(patch, stamp, "metadata", "annotations", stampAnnotation)
		}
		if err == nil {
			subset.Patch.Raw, err = json.Marshal(patch)
		}
		if err != nil {
			return fmt.Errorf("the patch of subset %s of %s: %w", subset.Name, d.Key(), err)
		}
	}
	return nil
}

// SetBase replaces the daemon's own template, and keeps its settings stamp.
func (d Daemon) SetBase(template *corev1.PodTemplateSpec) {
	d.Spec.Template = withStamp(template, d.Stamp())
}

func withStamp(template *corev1.PodTemplateSpec, stamp string) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	if delete(template.Annotations, stampAnnotation); stamp != "" {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, stampAnnotation, stamp)
	}
	return template
}
