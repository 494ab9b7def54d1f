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

// mergeTemplates carries a user's edits of a pod template over to a new version of it. The edits are the
// differences between unedited and edited, and incoming is the new version. If both changed a field, incoming wins
// and the field is returned as a conflict. Container images, and the hash suffixes of ConfigMap and Secret names,
// do not count as edits: they always come from incoming.
func mergeTemplates(unedited, edited, incoming *corev1.PodTemplateSpec) (merged *corev1.PodTemplateSpec, conflicts []string, err error) {
	unedited, edited = normalize(settings.WithOriginalNames(unedited)), normalize(settings.WithOriginalNames(edited))
	if resetImageVersions(edited, unedited); SameTemplate(unedited, edited) {
		return incoming, nil, nil
	}
	var fields [3]map[string]any
	for i, template := range []*corev1.PodTemplateSpec{unedited, edited, normalize(settings.WithOriginalNames(incoming))} {
		if fields[i], err = runtime.DefaultUnstructuredConverter.ToUnstructured(template); err != nil {
			return nil, nil, err
		}
	}
	var m merger
	merged = &corev1.PodTemplateSpec{}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(m.mergeObject("", fields[0], fields[1], fields[2]), merged)
	return settings.WithCopyNamesOf(merged, incoming), m.conflicts, err
}

// resetImageVersions gives edited the container images and the version label of unedited.
func resetImageVersions(edited, unedited *corev1.PodTemplateSpec) {
	uneditedContainers := slices.Concat(unedited.Spec.InitContainers, unedited.Spec.Containers)
	for _, containers := range [][]corev1.Container{edited.Spec.InitContainers, edited.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			if old := lists.Find(uneditedContainers, func(old *corev1.Container) bool { return old.Name == c.Name }); old != nil && old.Image != c.Image {
				c.Image, c.ImagePullPolicy = old.Image, old.ImagePullPolicy // The policy's default depends on the tag.
			}
		}
	}
	for _, pair := range [][2]map[string]string{{edited.Labels, unedited.Labels}, {edited.Annotations, unedited.Annotations}} {
		if current, old := pair[0], pair[1][apps.VersionLabel]; current[apps.VersionLabel] != "" && old != "" {
			current[apps.VersionLabel] = old
		}
	}
}

// merger is a three-way merge of JSON values, in which nil is a value that is absent.
type merger struct{ conflicts []string }

func (m *merger) mergeValue(path string, unedited, edited, incoming any) any {
	switch {
	case reflect.DeepEqual(edited, unedited), reflect.DeepEqual(edited, incoming):
		return incoming
	case reflect.DeepEqual(incoming, unedited):
		return edited
	}
	// If one side emptied a list or map, the other side's additions are still merged. That does not apply to a
	// deleted list item.
	if isItem := strings.HasSuffix(path, "]"); !isItem || unedited != nil && edited != nil && incoming != nil {
		if objects, ok := convertAll[map[string]any](unedited, edited, incoming); ok && (edited != nil && incoming != nil || isStringMap(path)) {
			return m.mergeObject(path, objects[0], objects[1], objects[2])
		}
		if items, ok := convertAll[[]any](unedited, edited, incoming); ok {
			return m.mergeList(path, items[0], items[1], items[2])
		}
	}
	m.conflicts = append(m.conflicts, strings.TrimPrefix(path, "."))
	return incoming
}

func isStringMap(path string) bool {
	return slices.Contains([]string{".metadata.labels", ".metadata.annotations", ".spec.nodeSelector"}, path)
}

func (m *merger) mergeObject(path string, unedited, edited, incoming map[string]any) map[string]any {
	merged := map[string]any{}
	for _, key := range sets.List(sets.KeySet(edited).Insert(slices.Collect(maps.Keys(incoming))...)) {
		if value := m.mergeValue(path+"."+key, unedited[key], edited[key], incoming[key]); value != nil {
			merged[key] = value
		}
	}
	return merged
}

func (m *merger) mergeList(path string, unedited, edited, incoming []any) []any {
	key := mergeKey(unedited, edited, incoming)
	if key == "" {
		// Items that were only appended, as tolerations and arguments are, can be appended again.
		if len(edited) < len(unedited) || len(unedited) > 0 && !reflect.DeepEqual(edited[:len(unedited)], unedited) {
			m.conflicts = append(m.conflicts, strings.TrimPrefix(path, "."))
			return incoming
		}
		return slices.Concat(incoming, lists.Filter(edited[len(unedited):], func(item any) bool {
			return !slices.ContainsFunc(incoming, func(other any) bool { return reflect.DeepEqual(item, other) })
		}))
	}
	var merged []any
	uneditedItems, editedItems, incomingItems, seen := byKey(unedited, key), byKey(edited, key), byKey(incoming, key), sets.New[string]()
	for _, item := range slices.Concat(incoming, edited) {
		if name := keyOf(item, key); !seen.Has(name) {
			seen.Insert(name)
			if value := m.mergeValue(path+"["+name+"]", uneditedItems[name], editedItems[name], incomingItems[name]); value != nil {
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
