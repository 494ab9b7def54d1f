package metricsserver

import (
	"context"
	"crypto/sha256"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

const (
	// maxReplicas survives the loss of a control plane. Every replica scrapes every node.
	maxReplicas = 2
	// minReadySeconds lets kube-proxy learn of a pod before the API is registered.
	minReadySeconds = 3
	// certificateAnnotation replaces the pods when the certificates change.
	certificateAnnotation = "yurtadm.io/certificate-digest"
)

func (r *reconciler) ensureDeployment(ctx context.Context, template *corev1.PodTemplate, secret *corev1.Secret) error {
	var controlPlanes corev1.NodeList
	if err := r.api.List(ctx, &controlPlanes, client.MatchingLabels(template.Template.Spec.NodeSelector)); err != nil {
		return err
	}
	replicas := min(max(len(lists.Filter(controlPlanes.Items, acceptsPods)), 1), maxReplicas)
	deployment := &appsv1.Deployment{ObjectMeta: metricsServerMeta()}
	_, err := controllerutil.CreateOrUpdate(ctx, r.api, deployment, func() error {
		spec := &deployment.Spec
		spec.Replicas, spec.MinReadySeconds = new(int32(replicas)), minReadySeconds
		spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": metrics.Name}}
		spec.Strategy = appsv1.DeploymentStrategy{
			Type:          appsv1.RollingUpdateDeploymentStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(0)), MaxSurge: new(intstr.FromInt32(1))},
		}
		spec.Template = *template.Template.DeepCopy()
		metav1.SetMetaDataAnnotation(&spec.Template.ObjectMeta, certificateAnnotation, fmt.Sprintf("%x", sha256.Sum256(secret.Data[corev1.TLSCertKey])))
		return controllerutil.SetOwnerReference(template, deployment, r.api.Scheme())
	})
	return err
}

func acceptsPods(node corev1.Node) bool {
	ready := lists.Find(node.Status.Conditions, func(c *corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	return !node.Spec.Unschedulable && ready != nil && ready.Status == corev1.ConditionTrue
}
