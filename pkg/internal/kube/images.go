package kube

import (
	"context"
	"fmt"
	"regexp"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// ImageUse is a container image, or the digest of a node's program, and the first object found that references it,
// as "Kind namespace/name".
type ImageUse struct{ Image, UsedBy string }

// imageField finds the images of containers and of image volumes in an object's JSON, wherever they
// are: in a pod, a template, a subset's patch or a revision's data.
var imageField = regexp.MustCompile(`"(?:image|reference)":"([^"]+)"`)

// programField finds the files in a list of programs, which is JSON within a string.
var programField = regexp.MustCompile(`\\"digest\\":\\"(sha256:[0-9a-f]{64})`)

// poolApplicationKind is not served in a cluster with an older daemon controller.
const poolApplicationKind = "PoolApplication"

// ListImageUses returns every container image and program that runs, may be started or may be rolled back to.
func (c *Client) ListImageUses(ctx context.Context) ([]ImageUse, error) {
	var uses []ImageUse
	seen := map[string]bool{}
	for _, kind := range []schema.GroupVersionKind{
		apps.GroupVersion.WithKind("UnitedDaemonSet"),
		apps.GroupVersion.WithKind(poolApplicationKind),
		appsv1.SchemeGroupVersion.WithKind("Deployment"),
		appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
		appsv1.SchemeGroupVersion.WithKind("DaemonSet"),
		batchv1.SchemeGroupVersion.WithKind("CronJob"),
		batchv1.SchemeGroupVersion.WithKind("Job"),
		appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
		appsv1.SchemeGroupVersion.WithKind("ControllerRevision"),
		corev1.SchemeGroupVersion.WithKind("Pod"),
	} {
		for next, more := "", true; more; more = next != "" {
			page := &unstructured.UnstructuredList{}
			page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
			if err := c.List(ctx, page, client.Limit(500), client.Continue(next)); kind.Kind == poolApplicationKind && IsNotFoundOrNoMatch(err) {
				break
			} else if err != nil {
				return nil, err
			}
			for _, object := range page.Items {
				delete(object.Object, "status") // A runtime reports any of an image's names there.
				text, err := object.MarshalJSON()
				if err != nil {
					return nil, err
				}
				for _, match := range append(imageField.FindAllSubmatch(text, -1), programField.FindAllSubmatch(text, -1)...) {
					if image := string(match[1]); !seen[image] {
						seen[image] = true
						uses = append(uses, ImageUse{image, fmt.Sprintf("%s %s/%s", kind.Kind, object.GetNamespace(), object.GetName())})
					}
				}
			}
			next = page.GetContinue()
		}
	}
	return uses, nil
}
