package manifest

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// PodTemplates returns the pods that Kubernetes' own workloads among the objects define. It skips an invalid one, which
// the API server rejects with a better message.
func PodTemplates(objects []Object) (templates []corev1.PodTemplateSpec) {
	for _, object := range objects {
		var path []string
		switch object.GroupVersionKind().GroupKind().String() {
		case "Pod":
		case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch":
			path = []string{"spec", "template"}
		case "CronJob.batch":
			path = []string{"spec", "jobTemplate", "spec", "template"}
		default:
			continue
		}
		var template corev1.PodTemplateSpec
		if fields, found, _ := unstructured.NestedMap(object.Object, path...); found && runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &template) == nil {
			templates = append(templates, template)
		}
	}
	return templates
}
