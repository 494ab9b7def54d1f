package daemons

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// Pool is a pool's name and the labels of its NodePool object, by which a subset may select it.
type Pool struct {
	Name   string
	Labels labels.Set
}

// subsetIndex returns the index of the first subset that matches the whole pool, or the number of subsets if
// none does. Subsets that select individual nodes are skipped, and keep those nodes.
func (d Daemon) subsetIndex(pool Pool) int {
	for i := range d.Spec.Subsets {
		subset := &d.Spec.Subsets[i]
		if subset.Name == apps.DefaultSubset || subset.NodeSelector != nil || len(subset.NodeNames) > 0 || (subset.Pool != "" && subset.Pool != pool.Name) {
			continue
		}
		matches, err := subset.Matcher(apps.PoolLabels{pool.Name: pool.Labels})
		if err == nil && matches("", labels.Set{openyurt.NodePoolLabel: pool.Name}) {
			return i
		}
	}
	return len(d.Spec.Subsets)
}

// subsetEntry returns the entry of spec.subsets that the pool uses. It must not be modified.
func (d Daemon) subsetEntry(pool Pool) *apps.Subset {
	if i := d.subsetIndex(pool); i < len(d.Spec.Subsets) {
		return &d.Spec.Subsets[i]
	}
	return cmp.Or(d.Spec.Subset(apps.DefaultSubset), &apps.Subset{Name: apps.DefaultSubset})
}

// Subset returns a copy of the subset that the pool uses, which other pools may share. For a listed pool, that is the
// subset which its list stands for.
func (d Daemon) Subset(pool Pool) apps.Subset {
	subset := *d.subsetEntry(pool)
	if len(subset.Pools) > 0 {
		subset.Name, subset.Pool, subset.Pools = subset.NameFor(pool.Name), pool.Name, nil
	}
	return *subset.DeepCopy()
}

// SubsetName returns the name of the subset that the pool uses.
func (d Daemon) SubsetName(pool Pool) string { return d.subsetEntry(pool).NameFor(pool.Name) }

// SubsetNameInSpec returns the name in spec.subsets under which a user finds the pool's patch.
func (d Daemon) SubsetNameInSpec(pool Pool) string { return d.subsetEntry(pool).Name }

// HasPoolSubset reports whether the pool has a subset that it does not share.
func (d Daemon) HasPoolSubset(pool Pool) bool { return len(d.subsetEntry(pool).NamedPools()) > 0 }

// EnsurePoolSubset returns an entry of spec.subsets for the pool alone, for editing. A new one starts as a copy of the
// subset that the pool used before, so creating it restarts no pod.
func (d Daemon) EnsurePoolSubset(pool Pool) *apps.Subset {
	d.moveOutOfList(pool)
	if !d.HasPoolSubset(pool) {
		d.insertPoolSubset(pool)
	}
	return &d.Spec.Subsets[d.subsetIndex(pool)]
}

func (d Daemon) insertPoolSubset(pool Pool) {
	own := d.Subset(pool)
	own.Name, own.Pool, own.PoolSelector = d.unusedSubsetName(pool.Name), pool.Name, nil
	d.Spec.Subsets = slices.Insert(d.Spec.Subsets, d.subsetIndex(pool), own)
}

// unusedSubsetName returns the name, with a number appended if it is taken.
func (d Daemon) unusedSubsetName(wanted string) string {
	name := wanted
	for n := 2; d.Spec.Subset(name) != nil || name == apps.DefaultSubset; n++ {
		name = fmt.Sprintf("%.58s-%d", wanted, n)
	}
	return name
}

// SubsetStatus returns the status of the subset that the pool uses, or nil if there is none yet. That of a listed
// pool must have been read with ReadPoolStatuses.
func (d Daemon) SubsetStatus(pool Pool) *apps.SubsetStatus {
	return d.Status.Subset(d.SubsetName(pool))
}

// IsPaused reports whether the subset that the pool uses is paused.
func (d Daemon) IsPaused(pool Pool) bool { return d.subsetEntry(pool).Paused }

// SetPaused gives the pools their own subsets, and pauses or resumes those.
func (d Daemon) SetPaused(pools []Pool, paused bool) error {
	return d.EditPools(pools, func(pool Pool) error {
		d.EnsurePoolSubset(pool).Paused = paused
		return nil
	})
}

// Template returns the pod template that the pool should run.
func (d Daemon) Template(pool Pool) (*corev1.PodTemplateSpec, error) {
	return d.TemplateOf(d.Subset(pool))
}

// TemplateOf returns the pod template that a subset should run.
func (d Daemon) TemplateOf(subset apps.Subset) (*corev1.PodTemplateSpec, error) {
	if d.BaseTemplate == nil {
		return nil, fmt.Errorf("%s adopts the DaemonSet %s, which is missing", d.Key(), d.Spec.TargetRef.Name)
	}
	if subset.Patch == nil {
		return d.BaseTemplate.DeepCopy(), nil
	}
	var patched corev1.PodTemplateSpec
	text, err := json.Marshal(d.BaseTemplate)
	if err == nil {
		text, err = strategicpatch.StrategicMergePatch(text, subset.Patch.Raw, patched)
	}
	if err == nil {
		err = json.Unmarshal(text, &patched)
	}
	if err != nil {
		return nil, fmt.Errorf("the patch of subset %s of %s: %w", subset.Name, d.Key(), err)
	}
	return &patched, nil
}

// SameTemplate reports whether two templates produce the same pods, ignoring the restart annotation, which earlier
// releases set to restart the pods when a ConfigMap or Secret changed.
func SameTemplate(a, b *corev1.PodTemplateSpec) bool {
	return equality.Semantic.DeepEqual(normalize(a), normalize(b))
}

// normalize returns a copy of a template with all defaults set and without the restart annotation.
func normalize(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	wrapper := &corev1.PodTemplate{Template: *withRestartAnnotation(template, "")}
	coredefaults.SetObjectDefaults_PodTemplate(wrapper)
	return &wrapper.Template
}

// SetImage sets the image of one container in the pool, and keeps the rest of the pool's patch.
func (d Daemon) SetImage(pool Pool, container, image string) error {
	template, err := d.Template(pool)
	if err != nil {
		return err
	}
	type containerImage struct {
		Name  string `json:"name"`
		Image string `json:"image"`
	}
	var change struct {
		Metadata struct {
			Labels      labels.Set `json:"labels,omitempty"`
			Annotations labels.Set `json:"annotations,omitempty"`
		} `json:"metadata,omitzero"`
		Spec struct {
			Containers     []containerImage `json:"containers,omitempty"`
			InitContainers []containerImage `json:"initContainers,omitempty"`
		} `json:"spec"`
	}
	hasName := func(c corev1.Container) bool { return c.Name == container }
	at := slices.IndexFunc(template.Spec.Containers, hasName)
	switch {
	case at >= 0:
		change.Spec.Containers = []containerImage{{container, image}}
	case slices.ContainsFunc(template.Spec.InitContainers, hasName):
		change.Spec.InitContainers = []containerImage{{container, image}}
	default:
		var names []string
		for _, c := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
			names = append(names, c.Name)
		}
		return fmt.Errorf("daemon %s has no container %q\n--set accepts one of: %s", d.Name, container, strings.Join(names, ", "))
	}

	// Update the template's version label or annotation, which would now be wrong.
	version := apps.Version(&corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}})
	if at == 0 && template.Spec.Containers[0].Image != image {
		if len(validation.IsValidLabelValue(version)) == 0 && template.Labels[apps.VersionLabel] != "" {
			change.Metadata.Labels = labels.Set{apps.VersionLabel: version}
		}
		if template.Annotations[apps.VersionLabel] != "" {
			change.Metadata.Annotations = labels.Set{apps.VersionLabel: version}
		}
	}
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	own := d.EnsurePoolSubset(pool)
	if own.Patch != nil {
		if patch, err = mergePatches(own.Patch.Raw, patch); err != nil {
			return fmt.Errorf("the patch of subset %s of %s: %w", own.Name, d.Key(), err)
		}
	}
	own.Patch = &runtime.RawExtension{Raw: patch}
	return nil
}

func mergePatches(first, second []byte) ([]byte, error) {
	schema, err := strategicpatch.NewPatchMetaFromStruct(corev1.PodTemplateSpec{})
	if err != nil {
		return nil, err
	}
	return strategicpatch.StrategicMergePatchUsingLookupPatchMeta(first, second, schema)
}

// setTemplate makes the pool run exactly this template, regardless of the base template. A patch that already
// produces it is kept.
func (d Daemon) setTemplate(pool Pool, want *corev1.PodTemplateSpec) (err error) {
	if current, err := d.Template(pool); err == nil && SameTemplate(current, want) {
		return nil
	}
	d.EnsurePoolSubset(pool).Patch, err = apps.ReplacePatch(withRestartAnnotation(want, d.restartAnnotationValue()))
	return err
}

// UpdatesOnRequest reports whether a node's subset has the strategy OnRequest, which updates a node only when that is
// requested for the node.
func (d Daemon) UpdatesOnRequest(node *corev1.Node, pools apps.PoolLabels) bool {
	kind := d.Spec.Strategy.Type
	name, _ := d.Spec.SubsetOf(node, pools)
	if subset := d.Spec.Subset(name); subset != nil && subset.Strategy != nil {
		kind = cmp.Or(subset.Strategy.Type, kind)
	}
	return kind == apps.StrategyOnRequest
}
