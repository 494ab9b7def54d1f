package clusterfile

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/strvals"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// reservedValue is the top-level key of the Helm values under which yurtadm describes the pool.
const reservedValue = "yurtadm"

var (
	// plainNumberPattern matches the numbers that a template prints as they were typed. Others, such as 0123 and 1.10,
	// are read as text.
	plainNumberPattern = regexp.MustCompile(`^(0|-?[1-9]\d{0,14}|-?(0|[1-9]\d{0,4})\.\d{0,3}[1-9])$`)
	// ambiguousBoolPattern matches what is a boolean in Helm's values files, and text in YAML 1.2.
	ambiguousBoolPattern   = regexp.MustCompile(`^(y|Y|yes|Yes|YES|n|N|no|No|NO|on|On|ON|off|Off|OFF)$`)
	applicationNamePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)
)

// PoolValues are one pool's Helm values, by application. Each is a JSON object with sorted keys, and is not empty.
type PoolValues map[string]json.RawMessage

// Digest is equal for equal values, and empty if there are none.
func (v PoolValues) Digest() string {
	if len(v) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, application := range slices.Sorted(maps.Keys(v)) {
		fmt.Fprintf(sum, "%q %s", application, v[application])
	}
	return fmt.Sprintf("%.8x", sum.Sum(nil))
}

// ValueChange is an argument of yurtadm pool set: APPLICATION.KEY=VALUE, or APPLICATION.KEY- to remove a key.
type ValueChange struct {
	Application string
	IsRemoval   bool
	key, value  string
}

// ParseValueChanges parses the arguments that follow the pool's name.
func ParseValueChanges(arguments []string) (changes []ValueChange, err error) {
	for i, argument := range arguments {
		change, err := ParseValueChange(argument)
		if err != nil {
			return nil, fmt.Errorf("argument %d: %w", i+2, err)
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// Argument returns the text that the change was parsed from.
func (c ValueChange) Argument() string {
	if c.IsRemoval {
		return c.Application + "." + c.key + "-"
	}
	return c.Application + "." + c.key + "=" + c.value
}

// Redacted is Argument without the value.
func (c ValueChange) Redacted() string {
	c.value = "(hidden)"
	return c.Argument()
}

// ParseValueChange parses an argument. Its errors never quote the value, which may be a secret.
func ParseValueChange(text string) (c ValueChange, err error) {
	path, value, hasValue := strings.Cut(text, "=")
	if !hasValue {
		path, c.IsRemoval = strings.CutSuffix(path, "-")
	}
	c.Application, c.key, _ = strings.Cut(path, ".")
	parts := strings.Split(c.key, ".")
	switch c.value = value; {
	case !hasValue && !c.IsRemoval:
		return c, errors.New("it must be APPLICATION.KEY=VALUE, or APPLICATION.KEY- to remove a value")
	case !applicationNamePattern.MatchString(c.Application) || slices.Contains(parts, ""):
		return c, fmt.Errorf("%q must be an application's name, a dot and a key, as in till.printer.address", path)
	case strings.ContainsAny(c.key, `\, `) || (c.IsRemoval && strings.Contains(c.key, "[")):
		return c, fmt.Errorf("the key %q is not supported here: edit pools[].values in the Clusterfile", c.key)
	case parts[0] == reservedValue:
		return c, fmt.Errorf("%s.%s is set by yurtadm, and cannot be changed", c.Application, reservedValue)
	}
	return c, nil
}

// With returns a copy of the values with a change. A value is text, unless it is true, false, null or a plain number.
func (v PoolValues) With(c ValueChange) (PoolValues, error) {
	tree := map[string]any{}
	if old := v[c.Application]; old != nil {
		if err := utiljson.Unmarshal(old, &tree); err != nil {
			return nil, err
		}
	}
	if c.IsRemoval {
		removeValue(tree, strings.Split(c.key, "."))
	} else if err := setValue(tree, c.key, c.value); err != nil {
		return nil, fmt.Errorf("%s.%s cannot be set, because a part of that key has a value of another type or is invalid: remove that value first", c.Application, c.key)
	}
	changed := PoolValues{}
	maps.Copy(changed, v)
	return changed.set(c.Application, tree)
}

func setValue(tree map[string]any, key, text string) error {
	if plainNumberPattern.MatchString(text) || slices.Contains([]string{"true", "false", "null"}, text) {
		return strvals.ParseJSON(key+"="+text, tree)
	}
	return strvals.ParseLiteralInto(key+"="+text, tree)
}

// removeValue also removes the mappings that become empty.
func removeValue(tree map[string]any, path []string) {
	child, isMapping := tree[path[0]].(map[string]any)
	if isMapping && len(path) > 1 {
		removeValue(child, path[1:])
	}
	if len(path) == 1 || (isMapping && len(child) == 0) {
		delete(tree, path[0])
	}
}

// set changes v, and returns it, or nil if it is empty.
func (v PoolValues) set(application string, tree map[string]any) (_ PoolValues, err error) {
	if v[application], err = json.Marshal(tree); len(tree) == 0 {
		delete(v, application)
	}
	if len(v) == 0 {
		return nil, err
	}
	return v, err
}

func (r *reader) decodePoolValues(n *yaml.Node, path string) PoolValues {
	if n.Kind != yaml.MappingNode {
		r.failf(n.Line, "%s must be a mapping from each application's name to its values", path)
		return nil
	}
	values := PoolValues{}
	for _, p := range r.pairs(n) {
		own := joinPath(path, p.key)
		decoded := r.decodeHelmValue(p.value, own)
		tree, isMapping := decoded.(map[string]any)
		switch _, isReserved := tree[reservedValue]; {
		case !applicationNamePattern.MatchString(p.key) || (decoded != nil && !isMapping):
			r.failf(p.line, "%s must be an application's name, with a mapping of its values below it, as in till: {printer: 192.168.7.20}", own)
		case isReserved:
			r.failf(p.line, "%s.%s is set by yurtadm: remove it", own, reservedValue)
		default:
			_, err := values.set(p.key, tree)
			r.problems.add(r.location(p.line), err)
		}
	}
	if len(values) == 0 {
		return nil
	}
	return values
}

// decodeHelmValue returns a value of any type that JSON has.
func (r *reader) decodeHelmValue(n *yaml.Node, path string) any {
	switch n = resolveAlias(n); {
	case !r.checkTag(n, path) || isNull(n):
		return nil
	case n.Kind == yaml.MappingNode:
		tree := map[string]any{}
		for _, p := range r.pairs(n) {
			tree[p.key] = r.decodeHelmValue(p.value, joinPath(path, p.key))
		}
		return tree
	case n.Kind == yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			items[i] = r.decodeHelmValue(item, fmt.Sprintf("%s[%d]", path, i))
		}
		return items
	case n.Tag == "!!bool":
		return strings.EqualFold(n.Value, "true")
	case n.Tag != "!!str" && plainNumberPattern.MatchString(n.Value):
		return json.Number(n.Value)
	case n.Style == 0 && ambiguousBoolPattern.MatchString(n.Value):
		r.failf(n.Line, "%s could be text or a boolean: write true or false, or put it in quotes", path)
	}
	return n.Value
}

func (v PoolValues) encode() (*yaml.Node, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	var tree any
	err = decoder.Decode(&tree)
	return encodeHelmValue(tree), err
}

func encodeHelmValue(value any) *yaml.Node {
	switch value := value.(type) {
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	case string:
		return textNode(value)
	case []any:
		n := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range value {
			n.Content = append(n.Content, encodeHelmValue(item))
		}
		return n
	case map[string]any:
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			n.Content = append(n.Content, textNode(key), encodeHelmValue(value[key]))
		}
		return n
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
}
