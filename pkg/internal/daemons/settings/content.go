package settings

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

const (
	// CopyLabel is set on every immutable copy of a ConfigMap or Secret. Its value is the version of the naming scheme for copies.
	CopyLabel  = "apps.yurtadm.io/settings-copy"
	copyFormat = "v1"
	// maxName leaves room in an object's name for the suffix of a copy.
	maxName = 238
	// maxQuotedLines is how many removed lines, and how many added lines, are quoted for one key.
	maxQuotedLines = 3
)

// Content is what a pod can read of a ConfigMap or a Secret.
type Content struct {
	// Original names the object as it is in a cluster image. CopyRef names the immutable copy with this content,
	// which is the original's name plus a hash suffix.
	Original, CopyRef Ref

	secretType corev1.SecretType
	text       map[string]string
	binary     map[string][]byte
}

// ContentOf returns the content of a ConfigMap or a Secret. It returns nil for any other object, and for one
// that cannot be copied: Kubernetes fills in a ServiceAccount's token itself.
func ContentOf(object client.Object) *Content {
	c := &Content{Original: Ref{Namespace: cmp.Or(object.GetNamespace(), metav1.NamespaceDefault), Name: object.GetName()}.Original()}
	switch object := object.(type) {
	case *corev1.ConfigMap:
		c.Original.Kind, c.text, c.binary = ConfigMap, object.Data, object.BinaryData
	case *corev1.Secret:
		c.Original.Kind, c.secretType, c.binary = Secret, cmp.Or(object.Type, corev1.SecretTypeOpaque), map[string][]byte{}
		maps.Copy(c.binary, object.Data)
		for key, value := range object.StringData {
			c.binary[key] = []byte(value)
		}
	}
	if c.Original.Kind == "" || c.secretType == corev1.SecretTypeServiceAccountToken {
		return nil
	}
	// Running pods reference copies by this hash, so its computation must never change.
	hash := sha256.New()
	fmt.Fprintf(hash, "%s\n%s\n", c.Original, c.secretType)
	for _, key := range sets.List(c.keys()) {
		_, isText := c.text[key]
		fmt.Fprintf(hash, "%s %t %x\n", key, isText, c.value(key))
	}
	c.CopyRef = c.Original
	c.CopyRef.Name = fmt.Sprintf("%s-rev-%x", strings.TrimRight(c.Original.Name[:min(len(c.Original.Name), maxName)], ".-"), hash.Sum(nil)[:5])
	return c
}

func (c *Content) keys() sets.Set[string] { return sets.KeySet(c.text).Union(sets.KeySet(c.binary)) }

func (c *Content) value(key string) string { return c.text[key] + string(c.binary[key]) }

// Copy returns the immutable object that templates reference. It omits the original's labels and annotations,
// because other controllers may select on them.
func (c *Content) Copy() client.Object {
	return c.object(metav1.ObjectMeta{Name: c.CopyRef.Name, Labels: map[string]string{CopyLabel: copyFormat}}, new(true))
}

// AsOriginal returns the content under the original's name.
func (c *Content) AsOriginal() client.Object {
	return c.object(metav1.ObjectMeta{Name: c.Original.Name}, nil)
}

func (c *Content) object(meta metav1.ObjectMeta, immutable *bool) client.Object {
	meta.Namespace = c.Original.Namespace
	if c.Original.Kind == Secret {
		return &corev1.Secret{ObjectMeta: meta, Immutable: immutable, Type: c.secretType, Data: c.binary}
	}
	return &corev1.ConfigMap{ObjectMeta: meta, Immutable: immutable, Data: c.text, BinaryData: c.binary}
}

// DescribeChanges returns readable differences from an earlier content. It never quotes a Secret.
func (c *Content) DescribeChanges(from *Content) (changes []string) {
	oldKeys, newKeys := from.keys(), c.keys()
	for _, key := range sets.List(oldKeys.Union(newKeys)) {
		switch {
		case !oldKeys.Has(key):
			changes = append(changes, "adds "+key)
		case !newKeys.Has(key):
			changes = append(changes, "removes "+key)
		case from.value(key) != c.value(key):
			change := "changes " + key
			if lines := slices.Concat(quoteLinesNotIn(from.text[key], c.text[key], "-"), quoteLinesNotIn(c.text[key], from.text[key], "+")); len(lines) > 0 {
				change += " (" + strings.Join(lines, ", ") + ")"
			}
			changes = append(changes, change)
		}
	}
	if c.secretType != from.secretType {
		changes = append(changes, "changes its type to "+string(c.secretType))
	}
	return changes
}

// quoteLinesNotIn quotes the first few lines of a text that are not in the other text.
func quoteLinesNotIn(text, other, sign string) (quoted []string) {
	others := sets.New(strings.Split(other, "\n")...)
	for line := range strings.SplitSeq(text, "\n") {
		if !others.Has(line) && strings.TrimSpace(line) != "" {
			quoted = append(quoted, fmt.Sprintf("%s%.80q", sign, strings.TrimSpace(line)))
		}
	}
	if len(quoted) > maxQuotedLines {
		quoted = append(quoted[:maxQuotedLines], fmt.Sprintf("%s%d more lines", sign, len(quoted)-maxQuotedLines))
	}
	return quoted
}

// Set is a list of contents. If several belong to the same original, a lookup of the original finds the first.
type Set []*Content

// Decode returns the contents of the ConfigMaps and Secrets among the objects.
func Decode(objects kube.Objects) (set Set, err error) {
	for _, object := range objects {
		typed := newObject(Kind(object.GetKind()))
		if typed == nil || object.GetAPIVersion() != "v1" {
			continue
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed); err != nil {
			return nil, fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
		if content := ContentOf(typed); content != nil {
			set = append(set, content)
		}
	}
	return set, nil
}

func newObject(kind Kind) client.Object {
	switch kind {
	case ConfigMap:
		return &corev1.ConfigMap{}
	case Secret:
		return &corev1.Secret{}
	}
	return nil
}

// Find returns the content of an original or of a copy, or nil.
func (s Set) Find(r Ref) *Content {
	for _, content := range s {
		if content.Original == r || content.CopyRef == r {
			return content
		}
	}
	return nil
}

// CopyRefOf returns the copy of an original in the set. Any other ref is returned unchanged.
func (s Set) CopyRefOf(r Ref) Ref {
	if content := s.Find(r); content != nil {
		return content.CopyRef
	}
	return r
}
