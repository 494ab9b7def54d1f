package clusterfile

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
)

var (
	envNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
	// Kubernetes computes a quantity such as 1e-999999999 to full precision, which takes hours.
	hugeNumberPattern = regexp.MustCompile(`\d{40}|^\s*[-+\d.]*[eE][-+]?\d{3,}\s*$`)
)

// decode strictly decodes n into the struct that target points to. The Go type of a field, not YAML's type
// inference, decides how a scalar is read: 0123 and yes stay as typed in a string field. Errors never quote a
// value, because it may be a secret on the wrong line.
func (r *reader) decode(n *yaml.Node, target any) {
	r.decodeValue(n, reflect.ValueOf(target).Elem(), "")
}

func (r *reader) decodeValue(n *yaml.Node, v reflect.Value, path string) {
	n = resolveAlias(n)
	r.valueLines[v.Addr().Interface()] = n.Line
	switch {
	case !r.checkTag(n, path):
	case isNull(n):
		r.decodeNull(n, v, path)
	case isUnmarshaler(v.Type()):
		r.decodeUnmarshaler(n, v.Addr().Interface().(json.Unmarshaler), path)
	case v.Type() == reflect.TypeFor[envSpec]():
		v.Set(reflect.ValueOf(r.decodeEnv(n, path)))
	case v.Type() == reflect.TypeFor[PoolValues]():
		v.Set(reflect.ValueOf(r.decodePoolValues(n, path)))
	case v.Type() == reflect.TypeFor[waveSpec]() && n.Kind == yaml.MappingNode:
		v.Set(reflect.ValueOf(r.decodeWave(n, path)))
	case v.Type() == reflect.TypeFor[[]kubeadm.Arg]() && n.Kind == yaml.MappingNode:
		v.Set(reflect.ValueOf(r.decodeLegacyArgs(n, path)))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		r.decodeValue(n, v.Elem(), path)
	case v.Kind() == reflect.Slice:
		r.decodeList(n, v, path)
	case v.Kind() != reflect.Struct && v.Kind() != reflect.Map:
		r.decodeScalar(n, v, path)
	case n.Kind != yaml.MappingNode:
		r.failf(n.Line, "%s must be a mapping: write each entry as key: value, with a space after the colon and no dash before it", path)
	case v.Kind() == reflect.Map:
		r.decodeMap(n, v, path)
	default:
		r.decodeStruct(n, v, path)
	}
}

func (r *reader) checkTag(n *yaml.Node, path string) (ok bool) {
	if ok = slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!merge", "!!map", "!!seq"}, n.Tag); !ok {
		r.failf(n.Line, "%s starts with !, which makes it a YAML tag: put the value in single quotes", path)
	}
	return ok
}

// decodeNull leaves v unset, and warns if YAML has probably read a password as null.
func (r *reader) decodeNull(n *yaml.Node, v reflect.Value, path string) {
	if v.Type() == reflect.TypeFor[Secret]() && (n.Value != "" || n.Anchor != "") {
		r.warnf(n.Line, "%s is read as empty by YAML: if the value is the password, put it in single quotes", path)
	}
}

// decodeStruct decodes a mapping. It also accepts the files of sealer, the cluster installer whose Clusterfile
// format yurtadm reads.
func (r *reader) decodeStruct(n *yaml.Node, v reflect.Value, path string) {
	fields := fieldsOf(v.Type())
	// In {passwd: a,b}, YAML reads b as a key without a value. The error for that key must not quote it.
	afterSecret := false
	for _, p := range r.pairs(n) {
		if path == "" && strings.HasPrefix(p.key, "x-") {
			continue // Top-level x- keys are for YAML anchors.
		}
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == p.key })
		if i < 0 && r.isSealer {
			// sealer matches field names case-insensitively, so existing files rely on that.
			i = slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, p.key) })
		}
		switch {
		case i < 0 && afterSecret && isNull(p.value):
			r.failf(p.line, "a password in %s is truncated at a comma: put the password in single quotes", path)
			continue
		case i < 0:
			r.unknownField(p, fields, path)
		case fields[i].isIgnored():
			if !isNull(p.value) && (p.value.Value != "" || len(p.value.Content) > 0) {
				r.warnf(p.line, "%s has no effect: %s", joinPath(path, p.key), fields[i].doc)
			}
		default:
			r.decodeValue(p.value, v.FieldByIndex(fields[i].index), joinPath(path, p.key))
		}
		afterSecret = i >= 0 && fields[i].typ == reflect.TypeFor[Secret]() && n.Style == yaml.FlowStyle
	}
}

func (r *reader) decodeMap(n *yaml.Node, v reflect.Value, path string) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, p := range r.pairs(n) {
		element := reflect.New(v.Type().Elem()).Elem()
		r.decodeValue(p.value, element, joinPath(path, p.key))
		v.SetMapIndex(reflect.ValueOf(p.key).Convert(v.Type().Key()), element)
	}
}

func (r *reader) decodeList(n *yaml.Node, v reflect.Value, path string) {
	items := n.Content
	switch {
	case n.Kind == yaml.ScalarNode && v.Type().Elem().Kind() == reflect.String:
		items = []*yaml.Node{n}
	case n.Kind != yaml.SequenceNode:
		r.failf(n.Line, "%s must be a list: start each item with a dash and a space", path)
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		itemPath := fmt.Sprintf("%s[%d]", path, i)
		if isNull(resolveAlias(item)) {
			r.failf(item.Line, "%s is empty: set a value or remove it", itemPath)
			continue
		}
		r.decodeValue(item, v.Index(i), itemPath)
	}
}

func (r *reader) decodeScalar(n *yaml.Node, v reflect.Value, path string) {
	word := strings.TrimSpace(n.Value)
	expected := ""
	switch {
	case v.Kind() == reflect.String:
		v.SetString(n.Value)
		if n.Kind != yaml.ScalarNode {
			expected = `a string: if it starts with a bracket or contains ": ", put it in single quotes`
		}
	case v.Kind() == reflect.Bool:
		word = strings.ToLower(word)
		v.SetBool(slices.Contains([]string{"true", "yes", "on"}, word))
		if !v.Bool() && !slices.Contains([]string{"false", "no", "off"}, word) {
			expected = "true or false"
		}
	case v.CanFloat():
		var number float64 // Parsed as JSON, which rejects infinity and NaN.
		if json.Unmarshal([]byte(word), &number) != nil || v.OverflowFloat(number) {
			expected = "a number such as 0.5"
		}
		v.SetFloat(number)
	case v.CanUint():
		number, err := strconv.ParseUint(word, 10, v.Type().Bits())
		if v.SetUint(number); err != nil {
			expected = "a non-negative integer"
		}
	default:
		number, err := strconv.ParseInt(word, 10, v.Type().Bits())
		if v.SetInt(number); err != nil && (word != "" || n.Kind != yaml.ScalarNode) {
			expected = "an integer"
		}
	}
	if expected != "" {
		r.failf(n.Line, "%s must be %s", path, expected)
	}
}

func (r *reader) decodeUnmarshaler(n *yaml.Node, target json.Unmarshaler, path string) {
	quoted, _ := json.Marshal(n.Value)
	if n.Kind == yaml.ScalarNode && !hugeNumberPattern.MatchString(n.Value) &&
		(n.Tag == "!!int" && target.UnmarshalJSON([]byte(n.Value)) == nil || target.UnmarshalJSON(quoted) == nil) {
		return
	}
	switch name := fmt.Sprintf("%T", target); {
	case strings.Contains(name, "Duration"):
		r.failf(n.Line, "%s must be a duration with a unit, such as 30s or 5m", path)
	case strings.Contains(name, "Quantity"):
		r.failf(n.Line, "%s must be a quantity such as 100Mi", path)
	default:
		r.failf(n.Line, "%s has an invalid format: see the Kubernetes API reference for this field", path)
	}
}

func (r *reader) decodeEnv(n *yaml.Node, path string) envSpec {
	env := envSpec{}
	set := func(line int, name, value string) {
		if _, duplicate := env[name]; duplicate {
			r.warnf(line, "%s sets %s more than once, so the earlier value has no effect", path, name)
		}
		if !envNamePattern.MatchString(name) || strings.ContainsRune(value, 0) {
			r.failf(line, "%s needs NAME=value here, with a name of letters, digits, underscores, dots and dashes", path)
			return
		}
		env[name] = value
	}
	if n.Kind == yaml.MappingNode {
		for _, p := range r.pairs(n) {
			var value string
			r.decodeValue(p.value, reflect.ValueOf(&value).Elem(), joinPath(path, p.key))
			set(p.line, p.key, value)
		}
		return env
	}
	var items []string
	r.decodeList(n, reflect.ValueOf(&items).Elem(), path)
	for i, item := range items {
		if name, value, ok := strings.Cut(item, "="); ok {
			set(r.valueLines[&items[i]], name, value)
		} else if item != "" {
			set(r.valueLines[&items[i]], "", "") // The empty name makes set report the missing NAME=.
		}
	}
	return env
}

// decodeLegacyArgs decodes extraArgs in the map form that kubeadm used before v1beta4.
func (r *reader) decodeLegacyArgs(n *yaml.Node, path string) (args []kubeadm.Arg) {
	for _, p := range r.pairs(n) {
		arg := kubeadm.Arg{Name: p.key}
		r.decodeValue(p.value, reflect.ValueOf(&arg.Value).Elem(), joinPath(path, p.key))
		args = append(args, arg)
	}
	return args
}

func joinPath(path, key string) string {
	if !envNamePattern.MatchString(strings.ReplaceAll(key, "/", "")) {
		key = strconv.Quote(key)
	}
	if path == "" {
		return key
	}
	return path + "." + key
}
