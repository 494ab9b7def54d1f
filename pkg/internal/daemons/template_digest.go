package daemons

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"
)

// TemplateDigest is the same for templates that differ only in whether default values are written out.
func TemplateDigest(template *corev1.PodTemplateSpec) string {
	wrapper := &corev1.PodTemplate{Template: *template.DeepCopy()}
	coredefaults.SetObjectDefaults_PodTemplate(wrapper)
	text, _ := json.Marshal(wrapper.Template) // The type has no value that fails to marshal.
	return fmt.Sprintf("%.6x", sha256.Sum256(text))
}
