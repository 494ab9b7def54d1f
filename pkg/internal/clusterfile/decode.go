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
	envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
	// Kubernetes works out a quantity such as 1e-999999999 to the last digit, which takes hours.
	hugeNumber = regexp.MustCompile(`\d{40}|^\s*[-+\d.]*[eE][-+]?\d{3,}\s*$`)
)

// decode fills the struct that target points to. It is strict, and the target's types, not YAML's
// guesses, decide what a scalar is: 0123 and yes stay as typed where text is wanted. No message quotes a
// value, as any may be a secret that slipped a line.
func (r *reader) decode(n *yaml.Node, target any) { r.value(n, reflect.ValueOf(target).Elem(), "") }

func (r *reader) value(n *yaml.Node, v reflect.Value, path string) {
	n = resolve(n)
	r.lines[v.Addr().Interface()] = n.Line
	switch {
	case !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!merge", "!!map", "!!seq"}, n.Tag):
		r.failf(n.Line, "%s starts with !, which makes it a YAML tag: put the value in single quotes", path)
	case isNull(n):
		r.null(n, v, path)
	case readsItself(v.Type()):
		r.selfReading(n, v.Addr().Interface().(json.Unmarshaler), path)
	case v.Type() == reflect.TypeFor[envSpec]():
		v.Set(reflect.ValueOf(r.env(n, path)))
	case v.Type() == reflect.TypeFor[[]kubeadm.Arg]() && n.Kind == yaml.MappingNode:
		v.Set(reflect.ValueOf(r.oldArgs(n, path)))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		r.value(n, v.Elem(), path)
	case v.Kind() == reflect.Slice:
		r.list(n, v, path)
	case v.Kind() != reflect.Struct && v.Kind() != reflect.Map:
		r.scalar(n, v, path)
	case n.Kind != yaml.MappingNode:
		r.failf(n.Line, "%s must be a mapping: write each entry as key: value, with a space after the colon and no dash before it", path)
	case v.Kind() == reflect.Map:
		r.mapping(n, v, path)
	default:
		r.object(n, v, path)
	}
}

// null leaves v unset, and speaks up where the user is likely to have meant a password.
func (r *reader) null(n *yaml.Node, v reflect.Value, path string) {
	if v.Type() == reflect.TypeFor[Secret]() && (n.Value != "" || n.Anchor != "") {
		r.warnf(n.Line, "%s is empty, as YAML reads it: if what stands there is the password, put it in single quotes", path)
	}
}

func (r *reader) object(n *yaml.Node, v reflect.Value, path string) {
	fields := fieldsOf(v.Type())
	afterSecret := false
	for _, p := range r.pairs(n) {
		if path == "" && strings.HasPrefix(p.key, "x-") {
			continue // A place to keep anchors.
		}
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == p.key })
		if i < 0 && r.sealer {
			// sealer reads field names in any letter case, so its users' files have them.
			i = slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, p.key) })
		}
		switch {
		case i < 0 && afterSecret && isNull(p.value):
			r.failf(p.line, "a comma cuts a password in %s short: put the password in single quotes", path)
			continue
		case i < 0:
			r.unknownField(p, fields, path)
		case fields[i].isUnused():
			if !isNull(p.value) && (p.value.Value != "" || len(p.value.Content) > 0) {
				r.warnf(p.line, "%s has no effect: %s", join(path, p.key), fields[i].doc)
			}
		default:
			r.value(p.value, v.FieldByIndex(fields[i].index), join(path, p.key))
		}
		afterSecret = i >= 0 && fields[i].typ == reflect.TypeFor[Secret]() && n.Style == yaml.FlowStyle
	}
}

func (r *reader) mapping(n *yaml.Node, v reflect.Value, path string) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, p := range r.pairs(n) {
		element := reflect.New(v.Type().Elem()).Elem()
		r.value(p.value, element, join(path, p.key))
		v.SetMapIndex(reflect.ValueOf(p.key).Convert(v.Type().Key()), element)
	}
}

func (r *reader) list(n *yaml.Node, v reflect.Value, path string) {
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
		if isNull(resolve(item)) {
			r.failf(item.Line, "%s is empty: fill it in or remove it", itemPath)
			continue
		}
		r.value(item, v.Index(i), itemPath)
	}
}

func (r *reader) scalar(n *yaml.Node, v reflect.Value, path string) {
	word := strings.TrimSpace(n.Value)
	wanted := ""
	switch {
	case v.Kind() == reflect.String:
		v.SetString(n.Value)
		if n.Kind != yaml.ScalarNode {
			wanted = `text: if it starts with a bracket or holds ": ", put it in single quotes`
		}
	case v.Kind() == reflect.Bool:
		word = strings.ToLower(word)
		v.SetBool(slices.Contains([]string{"true", "yes", "on"}, word))
		if !v.Bool() && !slices.Contains([]string{"false", "no", "off"}, word) {
			wanted = "true or false"
		}
	case v.CanFloat():
		var number float64 // JSON's numbers, as there is no use for infinity.
		if json.Unmarshal([]byte(word), &number) != nil || v.OverflowFloat(number) {
			wanted = "a number such as 0.5"
		}
		v.SetFloat(number)
	case v.CanUint():
		number, err := strconv.ParseUint(word, 10, v.Type().Bits())
		if v.SetUint(number); err != nil {
			wanted = "a whole number, not below 0"
		}
	default:
		number, err := strconv.ParseInt(word, 10, v.Type().Bits())
		if v.SetInt(number); err != nil && (word != "" || n.Kind != yaml.ScalarNode) {
			wanted = "a whole number"
		}
	}
	if wanted != "" {
		r.failf(n.Line, "%s must be %s", path, wanted)
	}
}

func (r *reader) selfReading(n *yaml.Node, target json.Unmarshaler, path string) {
	quoted, _ := json.Marshal(n.Value)
	if n.Kind == yaml.ScalarNode && !hugeNumber.MatchString(n.Value) &&
		(n.Tag == "!!int" && target.UnmarshalJSON([]byte(n.Value)) == nil || target.UnmarshalJSON(quoted) == nil) {
		return
	}
	switch name := fmt.Sprintf("%T", target); {
	case strings.Contains(name, "Duration"):
		r.failf(n.Line, "%s must be a duration with a unit, such as 30s or 5m", path)
	case strings.Contains(name, "Quantity"):
		r.failf(n.Line, "%s must be a quantity such as 100Mi", path)
	default:
		r.failf(n.Line, "%s is not in the form that Kubernetes' reference gives for it", path)
	}
}

func (r *reader) env(n *yaml.Node, path string) envSpec {
	env := envSpec{}
	set := func(line int, name, value string) {
		if _, twice := env[name]; twice {
			r.warnf(line, "%s sets %s again, so the earlier value has no effect", path, name)
		}
		if !envName.MatchString(name) || strings.ContainsRune(value, 0) {
			r.failf(line, "%s needs NAME=value here, with a name of letters, digits, underscores, dots and dashes", path)
			return
		}
		env[name] = value
	}
	if n.Kind == yaml.MappingNode {
		for _, p := range r.pairs(n) {
			var value string
			r.value(p.value, reflect.ValueOf(&value).Elem(), join(path, p.key))
			set(p.line, p.key, value)
		}
		return env
	}
	var items []string
	r.list(n, reflect.ValueOf(&items).Elem(), path)
	for i, item := range items {
		if name, value, ok := strings.Cut(item, "="); ok {
			set(r.lines[&items[i]], name, value)
		} else if item != "" {
			set(r.lines[&items[i]], "", "")
		}
	}
	return env
}

// oldArgs reads extraArgs as kubeadm had them before v1beta4.
func (r *reader) oldArgs(n *yaml.Node, path string) (args []kubeadm.Arg) {
	for _, p := range r.pairs(n) {
		arg := kubeadm.Arg{Name: p.key}
		r.value(p.value, reflect.ValueOf(&arg.Value).Elem(), join(path, p.key))
		args = append(args, arg)
	}
	return args
}

func join(path, key string) string {
	if !envName.MatchString(strings.ReplaceAll(key, "/", "")) {
		key = strconv.Quote(key)
	}
	if path == "" {
		return key
	}
	return path + "." + key
}
