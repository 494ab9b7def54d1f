package daemon

import (
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"
	strictjson "sigs.k8s.io/json"
)

// applyPatch returns a template with a subset's patch applied.
func applyPatch(base *corev1.PodTemplateSpec, patch *runtime.RawExtension) (patched *corev1.PodTemplateSpec, err error) {
	if patch == nil || len(patch.Raw) == 0 {
		return base, nil
	}
	// strategicpatch compares merge keys without checking their types, and panics on a list or a map.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a field has the wrong type: %v", cause)
		}
	}()
	original, err := json.Marshal(base)
	if err != nil {
		return nil, err
	}
	merged, err := strategicpatch.StrategicMergePatch(original, patch.Raw, base)
	if err != nil {
		return nil, err
	}
	patched = &corev1.PodTemplateSpec{}
	unknown, err := strictjson.UnmarshalStrict(merged, patched)
	return patched, errors.Join(append(unknown, err)...)
}

// canonicalize returns a normalized copy of a template, so that equivalent templates are equal. Stored templates
// are normalized again whenever they are read, so they still match after a newer controller adds more default
// values, and no pod restarts.
func canonicalize(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	wrapper := corev1.PodTemplate{Template: *template.DeepCopy()}
	coredefaults.SetObjectDefaults_PodTemplate(&wrapper)
	template = &wrapper.Template
	template.ObjectMeta = metav1.ObjectMeta{Labels: template.Labels, Annotations: template.Annotations}
	dropEmptyAffinity(&template.Spec)
	return template
}

func dropEmptyAffinity(spec *corev1.PodSpec) {
	if spec.Affinity == nil {
		return
	}
	if spec.Affinity.NodeAffinity.Size() == 0 {
		spec.Affinity.NodeAffinity = nil
	}
	if spec.Affinity.Size() == 0 {
		spec.Affinity = nil
	}
}
