// Package manifest reads Kubernetes YAML, and finds and pins the container images in it.
package manifest

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// Object is a Kubernetes object of any kind, and where it was read.
type Object struct {
	unstructured.Unstructured
	file string
	// line is the number of the first line of text.
	line int
	text string
}

var separator = regexp.MustCompile(`(?m)^---([ \t]+(#.*)?)?$`)

// Parse reads the objects in a file, as kubectl would. A List is replaced by its items.
func Parse(file string, data []byte) ([]Object, error) {
	data, err := textfile.DecodeUTF8(file, data)
	if err != nil {
		return nil, err
	}
	var objects []Object
	line := 1
	for _, text := range separator.Split(textfile.UnixLines(data), -1) {
		object := Object{file: file, line: line, text: text}
		line += strings.Count(text, "\n")
		asJSON, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			// Parse again with leading empty lines, so that the error has the line number in the file.
			_, err = yaml.YAMLToJSON([]byte(strings.Repeat("\n", object.line-1) + text))
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		if string(asJSON) == "null" {
			continue
		}
		if json.Unmarshal(asJSON, &object.Object) != nil || object.GetKind() == "" || object.GetAPIVersion() == "" {
			return nil, fmt.Errorf("%s: this is not a Kubernetes object: it needs apiVersion and kind", object.Location())
		}
		items, isList := object.Object["items"].([]any)
		if !isList || !strings.HasSuffix(object.GetKind(), "List") {
			objects = append(objects, object)
			continue
		}
		for _, item := range items {
			if object.Object, _ = item.(map[string]any); object.GetKind() == "" {
				return nil, fmt.Errorf("%s: an item of the list has no kind", object.Location())
			}
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// Location returns where the object starts, as "file:line".
func (o Object) Location() string { return o.locationOf("") }

// locationOf returns the location of the object's first line that mentions text.
func (o Object) locationOf(text string) string {
	for i, line := range strings.Split(o.text, "\n") {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' && strings.Contains(line, text) {
			return fmt.Sprintf("%s:%d", o.file, o.line+i)
		}
	}
	return fmt.Sprintf("%s:%d", o.file, o.line)
}

// Encode writes objects as YAML. Comments, key order and line endings of the source do not affect the output.
func Encode(objects []Object) (string, error) {
	documents := make([]string, len(objects))
	for i, object := range objects {
		document, err := yaml.Marshal(object.Object)
		if err != nil {
			return "", fmt.Errorf("%s: %w", object.Location(), err)
		}
		documents[i] = string(document)
	}
	return strings.Join(documents, "---\n"), nil
}
