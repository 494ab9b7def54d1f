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
	// CopyLabel is on every copy. Its value is the version of the way in which copies are named.
	CopyLabel  = "apps.yurtadm.io/settings-copy"
	copyFormat = "v1"
	// maxName leaves room in an object's name for the suffix of a copy.
	maxName = 238
	// shownLines is how many lines that went, and how many that came, are quoted for one key.
	shownLines = 3
)

// Content is what a pod can read of a ConfigMap or a Secret.
type Content struct {
	// Original is the object that the content is a version of, and Version is its copy.
	Original, Version Ref

	secretType corev1.SecretType
	text       map[string]string
	binary     map[string][]byte
}

// Of returns the content of a ConfigMap or a Secret. It returns nil for any other object, and for one
// that cannot be copied: Kubernetes fills in a ServiceAccount's token by itself.
func Of(object client.Object) *Content {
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
	// Running pods name this hash, so it must never be computed differently.
	hash := sha256.New()
	fmt.Fprintf(hash, "%s\n%s\n", c.Original, c.secretType)
	for _, key := range sets.List(c.keys()) {
		_, isText := c.text[key]
		fmt.Fprintf(hash, "%s %t %x\n", key, isText, c.value(key))
	}
	c.Version = c.Original
	c.Version.Name = fmt.Sprintf("%s-rev-%x", strings.TrimRight(c.Original.Name[:min(len(c.Original.Name), maxName)], ".-"), hash.Sum(nil)[:5])
	return c
}

func (c *Content) keys() sets.Set[string] { return sets.KeySet(c.text).Union(sets.KeySet(c.binary)) }

func (c *Content) value(key string) string { return c.text[key] + string(c.binary[key]) }

// Copy returns the immutable object that templates name. It has none of the original's labels and
// annotations, by which other controllers may select that.
func (c *Content) Copy() client.Object {
	return c.object(metav1.ObjectMeta{Name: c.Version.Name, Labels: map[string]string{CopyLabel: copyFormat}}, new(true))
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

// Changes says for people how the content differs from an earlier one. It never quotes a Secret.
func (c *Content) Changes(from *Content) (changes []string) {
	had, has := from.keys(), c.keys()
	for _, key := range sets.List(had.Union(has)) {
		switch {
		case !had.Has(key):
			changes = append(changes, "adds "+key)
		case !has.Has(key):
			changes = append(changes, "removes "+key)
		case from.value(key) != c.value(key):
			change := "changes " + key
			if lines := slices.Concat(onlyIn(from.text[key], c.text[key], "-"), onlyIn(c.text[key], from.text[key], "+")); len(lines) > 0 {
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

// onlyIn quotes the first few lines of a text that another lacks.
func onlyIn(text, other, sign string) (quoted []string) {
	others := sets.New(strings.Split(other, "\n")...)
	for line := range strings.SplitSeq(text, "\n") {
		if !others.Has(line) && strings.TrimSpace(line) != "" {
			quoted = append(quoted, fmt.Sprintf("%s%.80q", sign, strings.TrimSpace(line)))
		}
	}
	if len(quoted) > shownLines {
		quoted = append(quoted[:shownLines], fmt.Sprintf("%s%d more lines", sign, len(quoted)-shownLines))
	}
	return quoted
}

// Set holds contents. Where several are versions of one original, the first counts as that original's.
type Set []*Content

// Decode returns the contents among some objects.
func Decode(objects kube.Objects) (set Set, err error) {
	for _, object := range objects {
		typed := empty(Kind(object.GetKind()))
		if typed == nil || object.GetAPIVersion() != "v1" {
			continue
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed); err != nil {
			return nil, fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
		if content := Of(typed); content != nil {
			set = append(set, content)
		}
	}
	return set, nil
}

func empty(kind Kind) client.Object {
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
		if content.Original == r || content.Version == r {
			return content
		}
	}
	return nil
}

// Version returns the copy that stands for an original of the set, and any other ref as it is.
func (s Set) Version(r Ref) Ref {
	if content := s.Find(r); content != nil {
		return content.Version
	}
	return r
}
