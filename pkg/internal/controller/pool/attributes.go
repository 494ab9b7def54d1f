package pool

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// givenAnnotation records on a node what its pool gave it. The key and format are OpenYurt's, so
// that either controller can take over from the other.
const givenAnnotation = "nodepool.openyurt.io/previous-attributes"

// attributes are what a pool gives its nodes.
type attributes struct {
	// Pool is its name. OpenYurt passes over this field.
	Pool        string            `json:"pool,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Taints      []corev1.Taint    `json:"taints,omitempty"`
}

// attributesOf leaves out, and names, the keys by which a pool could move its nodes to another
// pool or place daemons.
func attributesOf(pool *openyurt.NodePool) (wanted attributes, reserved []string) {
	spec := pool.Spec
	wanted = attributes{Pool: pool.Name, Labels: maps.Clone(spec.Labels), Annotations: maps.Clone(spec.Annotations), Taints: spec.Taints}
	for _, entries := range []map[string]string{wanted.Labels, wanted.Annotations} {
		for key := range entries {
			if key == openyurt.NodePoolLabel || key == givenAnnotation || strings.HasPrefix(key, v1alpha1.NodeLabelPrefix) {
				delete(entries, key)
				reserved = append(reserved, key)
			}
		}
	}
	slices.Sort(reserved)
	return wanted, reserved
}

// Give puts a pool's attributes on a node, as the controller would once the node is in that pool.
// Afterwards the node's labels and annotations are not nil.
func Give(pool *openyurt.NodePool, node *corev1.Node) error {
	wanted, _ := attributesOf(pool)
	return wanted.apply(node)
}

func (a attributes) empty() bool {
	return len(a.Labels)+len(a.Annotations)+len(a.Taints) == 0
}

// givenTo returns nothing for a record that cannot be read, so nothing is taken back.
func givenTo(node *corev1.Node) (given attributes) {
	_ = json.Unmarshal([]byte(node.Annotations[givenAnnotation]), &given)
	return given
}

// apply gives a node these attributes in place of those it was given before. A value that someone
// has changed since is theirs, and is not taken back.
func (a attributes) apply(node *corev1.Node) error {
	given := givenTo(node)
	node.Labels = exchange(node.Labels, given.Labels, a.Labels)
	node.Annotations = exchange(node.Annotations, given.Annotations, a.Annotations)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		old := indexOf(given.Taints, taint)
		return old >= 0 && given.Taints[old].Value == taint.Value && indexOf(a.Taints, taint) < 0
	})
	for _, taint := range a.Taints {
		if i := indexOf(node.Spec.Taints, taint); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}

	delete(node.Annotations, givenAnnotation)
	if a.empty() {
		return nil
	}
	record, err := json.Marshal(a)
	node.Annotations[givenAnnotation] = string(record)
	return err
}

func exchange(current, given, wanted map[string]string) map[string]string {
	next := map[string]string{}
	for key, value := range current {
		if old, ours := given[key]; !ours || old != value {
			next[key] = value
		}
	}
	maps.Copy(next, wanted)
	return next
}

func indexOf(taints []corev1.Taint, taint corev1.Taint) int {
	return slices.IndexFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
}
