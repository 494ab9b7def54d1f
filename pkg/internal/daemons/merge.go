package daemons

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// mergeTemplates applies the changes between origin and edited to next. If both changed a field, next wins and
// the field is returned as a conflict. Versions of images and settings do not count as edits: they always come
// from next.
func mergeTemplates(origin, edited, next *corev1.PodTemplateSpec) (merged *corev1.PodTemplateSpec, conflicts []string, err error) {
	origin, edited = normalize(settings.WithoutVersions(origin)), normalize(settings.WithoutVersions(edited))
	if resetVersions(edited, origin); SameTemplate(origin, edited) {
		return next, nil, nil
	}
	var fields [3]map[string]any
	for i, template := range []*corev1.PodTemplateSpec{origin, edited, normalize(settings.WithoutVersions(next))} {
		if fields[i], err = runtime.DefaultUnstructuredConverter.ToUnstructured(template); err != nil {
			return nil, nil, err
		}
	}
	var m merger
	merged = &corev1.PodTemplateSpec{}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(m.mergeObject("", fields[0], fields[1], fields[2]), merged)
	return settings.WithVersionsOf(merged, next), m.conflicts, err
}

func resetVersions(edited, origin *corev1.PodTemplateSpec) {
	originContainers := slices.Concat(origin.Spec.InitContainers, origin.Spec.Containers)
	for _, containers := range [][]corev1.Container{edited.Spec.InitContainers, edited.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			if old := lists.Find(originContainers, func(old *corev1.Container) bool { return old.Name == c.Name }); old != nil && old.Image != c.Image {
				c.Image, c.ImagePullPolicy = old.Image, old.ImagePullPolicy // The policy's default depends on the tag.
			}
		}
	}
	for _, pair := range [][2]map[string]string{{edited.Labels, origin.Labels}, {edited.Annotations, origin.Annotations}} {
		if current, old := pair[0], pair[1][apps.VersionLabel]; current[apps.VersionLabel] != "" && old != "" {
			current[apps.VersionLabel] = old
		}
	}
}

// merger is a three-way merge of JSON values, in which nil is a value that is absent.
type merger struct{ conflicts []string }

func (m *merger) mergeValue(path string, origin, edited, next any) any {
	switch {
	case reflect.DeepEqual(edited, origin), reflect.DeepEqual(edited, next):
		return next
	case reflect.DeepEqual(next, origin):
		return edited
	}
	// If one side emptied a list or map, the other side's additions are still merged. That does not apply to a
	// deleted list item.
	if isItem := strings.HasSuffix(path, "]"); !isItem || origin != nil && edited != nil && next != nil {
		if objects, ok := convertAll[map[string]any](origin, edited, next); ok && (edited != nil && next != nil || isStringMap(path)) {
			return m.mergeObject(path, objects[0], objects[1], objects[2])
		}
		if items, ok := convertAll[[]any](origin, edited, next); ok {
			return m.mergeList(path, items[0], items[1], items[2])
		}
	}
	m.conflicts = append(m.conflicts, strings.TrimPrefix(path, "."))
	return next
}

func isStringMap(path string) bool {
	return slices.Contains([]string{".metadata.labels", ".metadata.annotations", ".spec.nodeSelector"}, path)
}

func (m *merger) mergeObject(path string, origin, edited, next map[string]any) map[string]any {
	merged := map[string]any{}
	for _, key := range sets.List(sets.KeySet(edited).Insert(slices.Collect(maps.Keys(next))...)) {
		if value := m.mergeValue(path+"."+key, origin[key], edited[key], next[key]); value != nil {
			merged[key] = value
		}
	}
	return merged
}

func (m *merger) mergeList(path string, origin, edited, next []any) []any {
	key := mergeKey(origin, edited, next)
	if key == "" {
		// Items that were only appended, as tolerations and arguments are, can be appended again.
		if len(edited) < len(origin) || len(origin) > 0 && !reflect.DeepEqual(edited[:len(origin)], origin) {
			m.conflicts = append(m.conflicts, strings.TrimPrefix(path, "."))
			return next
		}
		return slices.Concat(next, lists.Filter(edited[len(origin):], func(item any) bool {
			return !slices.ContainsFunc(next, func(other any) bool { return reflect.DeepEqual(item, other) })
		}))
	}
	var merged []any
	originItems, editedItems, nextItems, seen := byKey(origin, key), byKey(edited, key), byKey(next, key), sets.New[string]()
	for _, item := range slices.Concat(next, edited) {
		if name := keyOf(item, key); !seen.Has(name) {
			seen.Insert(name)
			if value := m.mergeValue(path+"["+name+"]", originItems[name], editedItems[name], nextItems[name]); value != nil {
				merged = append(merged, value)
			}
		}
	}
	return merged
}

// mergeKey returns the field that uniquely identifies the items in all the lists, or "".
func mergeKey(all ...[]any) string {
	for _, key := range []string{"mountPath", "containerPort", "name"} {
		if !slices.ContainsFunc(all, func(items []any) bool {
			named := byKey(items, key)
			return len(named) < len(items) || named[""] != nil
		}) {
			return key
		}
	}
	return ""
}

func byKey(items []any, key string) map[string]any {
	named := map[string]any{}
	for _, item := range items {
		named[keyOf(item, key)] = item
	}
	return named
}

func keyOf(item any, key string) string {
	if fields, _ := item.(map[string]any); fields[key] != nil {
		return fmt.Sprint(fields[key])
	}
	return ""
}

// convertAll converts values that are each a T or absent.
func convertAll[T any](values ...any) (converted []T, ok bool) {
	for _, value := range values {
		typed, matches := value.(T)
		if !matches && value != nil {
			return nil, false
		}
		converted = append(converted, typed)
	}
	return converted, true
}
