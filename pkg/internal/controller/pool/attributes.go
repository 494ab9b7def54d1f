package pool

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

// appliedAnnotation records on a node which attributes its pool applied. The key and format are
// OpenYurt's, so that either controller can replace the other.
const appliedAnnotation = "nodepool.openyurt.io/previous-attributes"

// attributes are the labels, annotations and taints that a pool applies to its nodes.
type attributes struct {
	// Pool is the pool's name. OpenYurt ignores this field.
	Pool        string            `json:"pool,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Taints      []corev1.Taint    `json:"taints,omitempty"`
}

// attributesOf omits the reserved keys, and returns them separately. With those keys a pool could move
// its nodes to another pool or select their daemons.
func attributesOf(pool *openyurt.NodePool) (wanted attributes, reserved []string) {
	spec := pool.Spec
	wanted = attributes{Pool: pool.Name, Labels: maps.Clone(spec.Labels), Annotations: maps.Clone(spec.Annotations), Taints: spec.Taints}
	for _, entries := range []map[string]string{wanted.Labels, wanted.Annotations} {
		for key := range entries {
			if key == openyurt.NodePoolLabel || key == appliedAnnotation || strings.HasPrefix(key, v1alpha1.NodeLabelPrefix) {
				delete(entries, key)
				reserved = append(reserved, key)
			}
		}
	}
	slices.Sort(reserved)
	return wanted, reserved
}

// ApplyAttributes applies a pool's attributes to a node, as the controller would once the node is in that pool.
// Afterwards the node's labels and annotations are not nil.
func ApplyAttributes(pool *openyurt.NodePool, node *corev1.Node) error {
	wanted, _ := attributesOf(pool)
	return wanted.apply(node)
}

func (a attributes) isEmpty() bool {
	return len(a.Labels)+len(a.Annotations)+len(a.Taints) == 0
}

// appliedAttributes returns no attributes if the annotation is invalid, so nothing is removed.
func appliedAttributes(node *corev1.Node) (previous attributes) {
	_ = json.Unmarshal([]byte(node.Annotations[appliedAnnotation]), &previous)
	return previous
}

// apply replaces a node's previously applied attributes with these. A value that someone else has
// changed since is not removed.
func (a attributes) apply(node *corev1.Node) error {
	if metav1.HasLabel(node.ObjectMeta, controlPlaneLabel) {
		// These would separate a control plane from the others, keep its pods on it when it fails, replace its programs, or
		// leave metrics-server without the samples that it needs to be ready.
		a.Labels = maps.Clone(a.Labels)
		for _, key := range []string{nodeconfig.SiteLabel, openyurt.EdgeWorkerLabel, nodeconfig.ManagedProgramsLabel, metrics.IntervalLabel} {
			delete(a.Labels, key)
		}
	}
	previous := appliedAttributes(node)
	node.Labels = replaceEntries(node.Labels, previous.Labels, a.Labels)
	node.Annotations = replaceEntries(node.Annotations, previous.Annotations, a.Annotations)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		old := indexOfTaint(previous.Taints, taint)
		return old >= 0 && previous.Taints[old].Value == taint.Value && indexOfTaint(a.Taints, taint) < 0
	})
	for _, taint := range a.Taints {
		if i := indexOfTaint(node.Spec.Taints, taint); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}

	delete(node.Annotations, appliedAnnotation)
	if a.isEmpty() {
		return nil
	}
	record, err := json.Marshal(a)
	node.Annotations[appliedAnnotation] = string(record)
	return err
}

func replaceEntries(current, previous, wanted map[string]string) map[string]string {
	next := map[string]string{}
	for key, value := range current {
		if old, ours := previous[key]; !ours || old != value {
			next[key] = value
		}
	}
	maps.Copy(next, wanted)
	return next
}

func indexOfTaint(taints []corev1.Taint, taint corev1.Taint) int {
	return slices.IndexFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
}
