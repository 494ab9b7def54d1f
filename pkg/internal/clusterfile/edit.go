package clusterfile

import (
	"encoding/base64"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
	k8syaml "sigs.k8s.io/yaml"
)

// Processor is a transformation, such as base64 encoding, of the data that a FileEdit writes to a file of the
// cluster image.
type Processor string

// The processors. Their names come from sealer, the cluster installer whose Clusterfiles yurtadm also reads.
const (
	// EachValue makes the later steps work on each value of a mapping, not on the whole text.
	EachValue Processor = "value"
	ToJSON    Processor = "toJson"
	ToBase64  Processor = "toBase64"
	// ToSecret adds the data's entries to the Secret in the file.
	ToSecret Processor = "toSecret"
)

// Merges reports whether the edit adds to the file's content, instead of replacing it.
func (e FileEdit) Merges() bool { return e.Merge || slices.Contains(e.Process, ToSecret) }

// Apply returns the file's new content. old is nil if the image has no such file.
func (e FileEdit) Apply(old []byte) ([]byte, error) {
	data, err := e.processData()
	if err != nil || old == nil || !e.Merges() {
		return []byte(data), err
	}
	patch, err := e.parseMapping(data)
	if err != nil {
		return nil, err
	}
	if slices.Contains(e.Process, ToSecret) {
		for i := 1; i < len(patch.Content); i += 2 {
			patch.Content[i] = textNode(base64.StdEncoding.EncodeToString([]byte(patch.Content[i].Value)))
		}
		patch = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{textNode("data"), patch}}
	}
	documents, ok := parseExpandedYAML(string(old))
	if !ok || slices.ContainsFunc(documents, func(n *yaml.Node) bool { return n.Kind != yaml.MappingNode }) {
		return nil, fmt.Errorf("%s in the image is not a YAML mapping, so nothing can be merged into it: use the strategy overwrite", e.Path)
	}
	for _, document := range documents {
		mergeMappings(document, patch)
	}
	if len(documents) == 0 {
		documents = append(documents, patch)
	}
	return writeYAML(documents...)
}

func (e FileEdit) processData() (string, error) {
	data, eachValue := e.Data, false
	for _, step := range e.Process {
		var err error
		switch {
		case step == EachValue:
			eachValue = true
		case step == ToSecret:
			// Apply does this step, because it needs the file's old content.
		case eachValue:
			data, err = e.processValues(step, data)
		default:
			data, err = e.process(step, data)
		}
		if err != nil {
			return "", err
		}
	}
	return data, nil
}

func (e FileEdit) process(step Processor, text string) (string, error) {
	if step == ToBase64 {
		return base64.StdEncoding.EncodeToString([]byte(text)), nil
	}
	if _, ok := parseExpandedYAML(text); ok {
		if converted, err := k8syaml.YAMLToJSON([]byte(text)); err == nil {
			return string(converted), nil
		}
	}
	// The library's error may quote the data, which is often secret.
	return "", fmt.Errorf("the data for %s must be valid YAML for the processor %s: check its syntax", e.Path, step)
}

func (e FileEdit) processValues(step Processor, data string) (string, error) {
	mapping, err := e.parseMapping(data)
	if err != nil {
		return "", err
	}
	for i := 1; i < len(mapping.Content); i += 2 {
		text := []byte(mapping.Content[i].Value)
		if step == ToJSON || mapping.Content[i].Kind != yaml.ScalarNode {
			if text, err = writeYAML(mapping.Content[i]); err != nil {
				return "", err
			}
		}
		result, err := e.process(step, string(text))
		if err != nil {
			return "", err
		}
		mapping.Content[i] = textNode(result)
	}
	text, err := writeYAML(mapping)
	return string(text), err
}

func (e FileEdit) parseMapping(data string) (*yaml.Node, error) {
	roots, ok := parseExpandedYAML(data)
	if !ok || len(roots) != 1 || roots[0].Kind != yaml.MappingNode {
		return nil, fmt.Errorf("the data for %s must be one YAML mapping to be merged or processed by value: check its syntax", e.Path)
	}
	return roots[0], nil
}

// parseExpandedYAML parses text within the Clusterfile limits and expands its aliases, so that changing one value
// does not change others.
func parseExpandedYAML(text string) ([]*yaml.Node, bool) {
	var r reader
	roots, ok := r.parseDocuments(text)
	var expand func(n *yaml.Node) *yaml.Node
	expand = func(n *yaml.Node) *yaml.Node {
		clone := *resolveAlias(n)
		clone.Anchor, clone.Content = "", nil
		if clone.Kind == yaml.MappingNode {
			for _, p := range r.pairs(resolveAlias(n)) {
				clone.Content = append(clone.Content, textNode(p.key), expand(p.value))
			}
			return &clone
		}
		for _, child := range resolveAlias(n).Content {
			clone.Content = append(clone.Content, expand(child))
		}
		return &clone
	}
	for i := range roots {
		roots[i] = expand(roots[i])
	}
	return roots, ok && r.problems.err() == nil
}

// mergeMappings merges patch into base, key by key. Any other value in patch, including a list, replaces the value
// in base.
func mergeMappings(base, patch *yaml.Node) {
	index := map[string]int{}
	for i := 0; i < len(base.Content); i += 2 {
		index[base.Content[i].Value] = i + 1
	}
	for i := 0; i < len(patch.Content); i += 2 {
		key, value := patch.Content[i], patch.Content[i+1]
		switch at, found := index[key.Value]; {
		case !found:
			base.Content = append(base.Content, key, value)
		case value.Kind == yaml.MappingNode && base.Content[at].Kind == yaml.MappingNode:
			mergeMappings(base.Content[at], value)
		default:
			base.Content[at] = value
		}
	}
}
