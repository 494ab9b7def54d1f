package clusterfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
)

var (
	// Strings that match neither pattern are double-quoted, the only style that can represent any string.
	plainText = regexp.MustCompile(`^[!-~]([ -~]*[!-~])?$`)
	blockText = regexp.MustCompile(`^[!-~]([ -~]*[!-~])?\n(([ -~]*[!-~])?\n)*$`)
	// YAML 1.1 parsers, such as the one in Kubernetes, do not read these as strings.
	yaml11NonStringPattern = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off|<<|=|[-+]?[0-9_]+(:[0-9_.]+)+)$`)
)

// encode is the reverse of decode. It omits zero values. Unlike encoding/json it keeps an empty list or mapping,
// because in Kubernetes empty often means "none" while unset means "the default".
func encode(v reflect.Value) (*yaml.Node, error) {
	switch {
	case v.Kind() == reflect.Pointer:
		return encode(v.Elem())
	case v.Type() == reflect.TypeFor[PoolValues]():
		return v.Interface().(PoolValues).encode()
	case isUnmarshaler(v.Type()):
		pointer := reflect.New(v.Type())
		pointer.Elem().Set(v)
		text, err := json.Marshal(pointer.Interface())
		if err != nil {
			return nil, err
		}
		if word := ""; json.Unmarshal(text, &word) == nil {
			return textNode(word), nil
		}
		return &yaml.Node{Kind: yaml.ScalarNode, Value: string(text)}, nil
	case v.Kind() == reflect.String:
		return textNode(fmt.Sprint(v.Interface())), nil // Sprint hides a password, which has the type Secret.
	case v.Kind() == reflect.Struct, v.Kind() == reflect.Map, v.Kind() == reflect.Slice:
		return encodeCollection(v)
	}
	text, err := json.Marshal(v.Interface())
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(text)}, err
}

// isUnset is like IsZero, but is also true for a zero Quantity, whose format field is set after a JSON round trip.
func isUnset(v reflect.Value) bool {
	if v.Kind() != reflect.Struct || !v.CanInterface() {
		return v.IsZero()
	}
	if quantity, is := reflect.TypeAssert[resource.Quantity](v); is {
		return quantity.IsZero()
	}
	for _, field := range v.Fields() {
		if !isUnset(field) {
			return false
		}
	}
	return true
}

func encodeCollection(v reflect.Value) (*yaml.Node, error) {
	n := &yaml.Node{Kind: yaml.MappingNode}
	var parts []reflect.Value
	switch v.Kind() {
	case reflect.Struct:
		for _, f := range fieldsOf(v.Type()) {
			// An ignored field is a key that a Clusterfile may have, but that yurtadm does not use.
			if !f.isIgnored() && !isUnset(v.FieldByIndex(f.index)) {
				parts = append(parts, reflect.ValueOf(f.name), v.FieldByIndex(f.index))
			}
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			parts = append(parts, key, v.MapIndex(key))
		}
	default:
		n.Kind = yaml.SequenceNode
		for _, item := range v.Seq2() {
			parts = append(parts, item)
		}
	}
	for _, part := range parts {
		child, err := encode(part)
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, child)
	}
	return n, nil
}

func textNode(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	switch {
	case blockText.MatchString(text) && !strings.HasSuffix(text, "\n\n"):
		n.Style = yaml.LiteralStyle
	case !plainText.MatchString(text) || yaml11NonStringPattern.MatchString(text):
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

func writeYAML(documents ...*yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}
