package pools

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// stagedDaemonAnnotation has the namespace and name of the daemon whose next version a stagingSet downloads.
const stagedDaemonAnnotation = "apps.yurtadm.io/staged-daemon"

// stagingSet is a DaemonSet whose pods download one version of a daemon, and do not run it. Kubernetes gives an offline
// node its pod later, and both the kubelet and the image store keep the images that the pods refer to.
type stagingSet struct{ *appsv1.DaemonSet }

// newStagingSet returns the set for an update, without pools. Its name depends only on what it downloads, and where.
func newStagingSet(u *poolUpdate, pauseImage string) (stagingSet, error) {
	workload, namespace := u.newTemplate.Spec.DeepCopy(), u.daemon.Namespace
	if u.isNew { // Its namespace, service account and runtime class may not exist before the upgrade.
		namespace, workload.ServiceAccountName, workload.RuntimeClassName = metav1.NamespaceSystem, "", nil
	}
	spec := kube.PullSpec(workload, imagesOf(workload), pauseImage)
	// A daemon's priority would let these pods preempt others.
	spec.NodeSelector, spec.PriorityClassName = workload.NodeSelector, ""
	if stager := programsDownloaderOf(workload); stager != nil && u.key() == render.ProgramsDaemonKey {
		// An earlier yurt-node fails on this flag, and so cannot switch by mistake.
		stager.Command, stager.Args = []string{nodeconfig.YurtNodePath, "stage", "--download-only"}, nil
		spec.InitContainers, spec.Volumes = []corev1.Container{*stager}, append(spec.Volumes, workload.Volumes...)
	}
	required := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}}
	if a := workload.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		required = a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: openyurt.NodePoolLabel, Operator: corev1.NodeSelectorOpIn})
	}
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}

	text, err := json.Marshal(spec)
	id := fmt.Sprintf("%.5x", sha256.Sum256(append(text, u.key()...)))
	own := labels.Set{nodeconfig.StagingLabel: id}
	return stagingSet{&appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: fmt.Sprintf("stage-%s-%s", u.name(), id), Labels: own,
			Annotations: labels.Set{stagedDaemonAnnotation: u.key(), "app.kubernetes.io/version": apps.Version(u.newTemplate)},
		},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: own},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: own}, Spec: spec},
			// A change of the pools must not interrupt the downloads in the other pools.
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}, RevisionHistoryLimit: new(int32),
		},
	}}, err
}

// imagesOf returns the images of a pod's containers and image volumes, once each. It ignores their pull policies: with
// Always, the kubelet would pull a volume's image at every sync of the pod, for days.
func imagesOf(spec *corev1.PodSpec) []corev1.ImageVolumeSource {
	images := sets.New(lists.Map(slices.Concat(spec.InitContainers, spec.Containers), func(c corev1.Container) string { return c.Image })...)
	for _, volume := range spec.Volumes {
		if volume.Image != nil {
			images.Insert(volume.Image.Reference)
		}
	}
	return lists.Map(sets.List(images), func(image string) corev1.ImageVolumeSource {
		return corev1.ImageVolumeSource{Reference: image, PullPolicy: corev1.PullIfNotPresent}
	})
}

// programsDownloaderOf returns the container that downloads a host's programs, or nil.
func programsDownloaderOf(spec *corev1.PodSpec) *corev1.Container {
	return lists.Find(spec.InitContainers, func(c *corev1.Container) bool { return releaseVariable(c) != nil })
}

func releaseVariable(c *corev1.Container) *corev1.EnvVar {
	return lists.Find(c.Env, func(v *corev1.EnvVar) bool { return v.Name == release.EnvVar })
}

func (s stagingSet) daemonKey() string { return s.Annotations[stagedDaemonAnnotation] }

// poolRequirements returns the last requirement of each term of the node affinity, which lists the pools.
func (s stagingSet) poolRequirements() (found []*corev1.NodeSelectorRequirement) {
	a := s.Spec.Template.Spec.Affinity
	if a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		if last := len(term.MatchExpressions) - 1; last >= 0 && term.MatchExpressions[last].Key == openyurt.NodePoolLabel {
			found = append(found, &term.MatchExpressions[last])
		}
	}
	return found
}

func (s stagingSet) pools() []string {
	if requirements := s.poolRequirements(); len(requirements) > 0 {
		return requirements[0].Values
	}
	return nil
}

func (s stagingSet) setPools(pools []string) {
	for _, requirement := range s.poolRequirements() {
		requirement.Values = pools
	}
}
