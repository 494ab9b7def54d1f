package application

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pods"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// pullRetryDelay is how long a pull pod that its kubelet has rejected stays, before it is created again.
const pullRetryDelay = time.Minute

// preparer renders a revision and pulls its images, before Helm changes anything.
type preparer struct {
	installer  *installer
	pauseImage string

	mu sync.Mutex
	// rendered has the pod templates of the revision that each release is preparing.
	rendered map[releaseKey]renderedPods
}

type renderedPods struct {
	operation v1alpha1.HelmOperation
	templates []corev1.PodTemplateSpec
	err       error
}

func (p *preparer) forget(k releaseKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.rendered, k)
}

// prepare returns a zero Preparation once nothing is left to render or pull.
func (p *preparer) prepare(ctx context.Context, o *observed, revision string, prePull bool) (rollout.Preparation, error) {
	templates, err := p.podTemplates(ctx, o, revision)
	switch {
	case isAPIServerOutage(err):
		return rollout.Preparation{}, err
	case err != nil:
		return rollout.Preparation{Phase: v1alpha1.PhaseInvalid, Message: err.Error()}, nil
	case !prePull:
		return rollout.Preparation{}, nil
	}
	var result rollout.Preparation
	wanted := sets.New[string]()
	for _, pod := range p.pullPodsFor(o, revision, templates) {
		wanted.Insert(pod.Name)
		progress, err := p.pull(ctx, o, pod)
		if err != nil {
			return result, err
		}
		if result.Phase == "" || (progress.Phase == v1alpha1.PhaseBlocked && result.Phase != v1alpha1.PhaseBlocked) {
			result = progress
		}
	}
	return result, p.deletePullPods(ctx, o, wanted)
}

// podTemplates is renderPods with a cache.
func (p *preparer) podTemplates(ctx context.Context, o *observed, revision string) ([]corev1.PodTemplateSpec, error) {
	operation := v1alpha1.HelmOperation{Revision: revision, Values: o.input.Values}
	p.mu.Lock()
	cached := p.rendered[o.key]
	p.mu.Unlock()
	if cached.operation == operation {
		return cached.templates, cached.err
	}
	templates, err := p.renderPods(ctx, o, revision)
	if err == nil || errors.Is(err, errNotRendered) { // Any other error may end without a change of the operation.
		p.mu.Lock()
		defer p.mu.Unlock()
		p.rendered[o.key] = renderedPods{operation, templates, err}
	}
	return templates, err
}

// renderPods leaves out the pods whose credentials for a registry may come only with the new revision.
func (p *preparer) renderPods(ctx context.Context, o *observed, revision string) (templates []corev1.PodTemplateSpec, err error) {
	step, err := p.installer.render(ctx, o, revision)
	if err != nil {
		return nil, err
	}
	objects, err := manifest.Parse(step.String(), []byte(step.Manifest))
	if err != nil {
		return nil, err
	}
	for _, template := range manifest.PodTemplates(objects) {
		if canPull, err := p.checkCredentials(ctx, o.namespace, &template.Spec); err != nil {
			return nil, err
		} else if canPull {
			templates = append(templates, template)
		}
	}
	return templates, nil
}

// checkCredentials reports whether a pod's pull secrets exist. It drops a ServiceAccount that does not, as that of a hook.
func (p *preparer) checkCredentials(ctx context.Context, namespace string, pod *corev1.PodSpec) (canPull bool, err error) {
	if name := pod.ServiceAccountName; name != "" {
		if err := p.installer.api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &corev1.ServiceAccount{}); client.IgnoreNotFound(err) != nil {
			return false, err
		} else if err != nil {
			pod.ServiceAccountName = ""
		}
	}
	for _, secret := range pod.ImagePullSecrets {
		if err := p.installer.api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: secret.Name}, &corev1.Secret{}); err != nil {
			return false, client.IgnoreNotFound(err)
		}
	}
	return true, nil
}

// pullPodsFor returns a pod for each template and each Ready node that it may run on, unless the node has its images.
func (p *preparer) pullPodsFor(o *observed, revision string, templates []corev1.PodTemplateSpec) (all []*corev1.Pod) {
	type nodeImage struct{ node, image string }
	covered := sets.New[nodeImage]()
	for _, pod := range o.workloads.pods {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if pod.Status.Phase == corev1.PodRunning {
				covered.Insert(nodeImage{pod.Spec.NodeName, c.Image})
			}
		}
	}
	for i := range templates {
		described := rollout.NewRevision(revision, &templates[i])
		for _, node := range o.readyNodes {
			images := lists.Filter(described.Images, func(image corev1.ImageVolumeSource) bool {
				return !covered.Has(nodeImage{node.Name, image.Reference})
			})
			if len(images) == 0 || !described.Fits(&rollout.Node{Name: node.Name, Labels: node.Labels, Taints: node.Spec.Taints}) {
				continue
			}
			covered.Insert(lists.Map(images, func(image corev1.ImageVolumeSource) nodeImage { return nodeImage{node.Name, image.Reference} })...)
			pod := &corev1.Pod{Spec: kube.PullSpec(&templates[i].Spec, images, p.pauseImage)}
			// A ResourceQuota may require limits. Without requests, a node that is full still admits the pod.
			pod.Spec.NodeName, pod.Spec.Containers[0].Resources = node.Name, corev1.ResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceCPU: {}, corev1.ResourceMemory: {}},
				Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi")},
			}
			digest := sha256.Sum256([]byte(pod.Spec.String()))
			pod.ObjectMeta = metav1.ObjectMeta{Namespace: o.namespace, Name: fmt.Sprintf("pull-%x", digest[:6]), Labels: map[string]string{v1alpha1.PullLabel: revision}}
			all = append(all, pod)
		}
	}
	return all
}

// pull creates a pull pod if it is missing, and returns its progress.
func (p *preparer) pull(ctx context.Context, o *observed, wanted *corev1.Pod) (rollout.Preparation, error) {
	node := wanted.Spec.NodeName
	pulling := rollout.Preparation{Phase: v1alpha1.PhaseProgressing, Message: "pulling the images on " + node}
	blocked := func(cause string) rollout.Preparation {
		return rollout.Preparation{Phase: v1alpha1.PhaseBlocked, Message: fmt.Sprintf("the images cannot be pulled on %s: %s", node, cause)}
	}
	pod := lists.Find(o.workloads.pullPods, func(pod *corev1.Pod) bool { return pod.Name == wanted.Name })
	if pod == nil {
		if err := client.IgnoreAlreadyExists(p.installer.api.Create(ctx, wanted)); err != nil && !isAPIServerOutage(err) {
			return blocked(err.Error()), nil
		}
		return pulling, nil
	}
	switch state := pods.Observe(pod); {
	case pod.Status.Phase == corev1.PodFailed && time.Since(state.Created) > pullRetryDelay:
		return blocked(state.Problem), client.IgnoreNotFound(p.installer.api.Delete(ctx, pod))
	case pod.Status.Phase == corev1.PodFailed || state.PullFailed:
		return blocked(state.Problem), nil
	case state.Pulled:
		return rollout.Preparation{}, nil
	}
	return pulling, nil
}

func (p *preparer) deletePullPods(ctx context.Context, o *observed, except sets.Set[string]) error {
	return errors.Join(lists.Map(o.workloads.pullPods, func(pod corev1.Pod) error {
		if except.Has(pod.Name) || pod.DeletionTimestamp != nil {
			return nil
		}
		return client.IgnoreNotFound(p.installer.api.Delete(ctx, &pod))
	})...)
}
