package clusterfile

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// secretPattern matches common names for secrets, and URLs that contain a password.
var secretPattern = regexp.MustCompile(`(?i)passw|passphrase|pwd|secret|token|credential|(api|access|private)[-_ ]?key|(\b|_)(pass|key)$|://[^/@\s]+:[^/@\s]+@`)

// LooksSecret reports whether a name or a value suggests a secret. It is a heuristic.
func LooksSecret(text string) bool { return secretPattern.MatchString(text) }

// RedactedYAML returns the cluster as a Clusterfile for display. It hides SSH passwords and passphrases, and also the
// variables, values, arguments, commands and file data that look like they contain a secret.
func RedactedYAML(c *Cluster) ([]byte, error) {
	documents, err := c.redactedDocuments()
	if err != nil {
		return nil, err
	}
	return writeYAML(documents...)
}

// RedactedJSON is RedactedYAML as one object: the Cluster, with the other documents in its field "documents".
func RedactedJSON(c *Cluster) ([]byte, error) {
	documents, err := c.redactedDocuments()
	if err != nil {
		return nil, err
	}
	root := documents[0]
	root.Content = append(root.Content, textNode("documents"), &yaml.Node{Kind: yaml.SequenceNode, Content: documents[1:]})
	var tree any
	if err := root.Decode(&tree); err != nil {
		return nil, err
	}
	return writeJSON(tree)
}

func writeJSON(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return out.Bytes(), err
}

func (c *Cluster) redactedDocuments() ([]*yaml.Node, error) {
	documents, err := c.encodeDocuments(func(s Secret) Secret { return Secret(s.String()) })
	for _, document := range documents {
		hideLikelySecrets(document)
	}
	return documents, err
}

func hideLikelySecrets(n *yaml.Node) {
	if n.Kind != yaml.MappingNode {
		for _, item := range n.Content {
			hideLikelySecrets(item)
		}
		return
	}
	// In a mapping, the key "name" comes before "value", and "process" before "data". So one pass is enough.
	var name, process string
	for i := 0; i < len(n.Content); i += 2 {
		switch key, value := n.Content[i].Value, n.Content[i+1]; key {
		case "name":
			name = value.Value
		case "process":
			process = value.Value
		case "env", "values":
			hideByKey(value)
		case "value", "data", "cmds":
			hide(value, key == "value" && secretPattern.MatchString(name) || strings.Contains(process, string(ToSecret)))
		case "staticPodURLHeader":
			for j := 1; j < len(value.Content); j += 2 {
				hide(value.Content[j], true)
			}
		default:
			hideLikelySecrets(value)
		}
	}
}

// hideByKey hides the values, at any depth, that look like a secret or whose key does. That includes an entry such as
// {name: PASSWORD, value: …}.
func hideByKey(n *yaml.Node) {
	if n.Kind != yaml.MappingNode {
		for _, item := range n.Content {
			hideByKey(item)
		}
		return
	}
	var name string
	for i := 0; i < len(n.Content); i += 2 {
		key, value := n.Content[i].Value, n.Content[i+1]
		if key == "name" {
			name = value.Value
		}
		hideByKey(value) // First, because it must see the names.
		hide(value, secretPattern.MatchString(key) || (key == "value" && secretPattern.MatchString(name)))
	}
}

// hide replaces the strings in n that match secretPattern, or all of them if always is set.
func hide(n *yaml.Node, always bool) {
	for i, item := range n.Content {
		if isKey := n.Kind == yaml.MappingNode && i%2 == 0; !isKey {
			hide(item, always)
		}
	}
	if n.Kind == yaml.ScalarNode && (always || secretPattern.MatchString(n.Value)) {
		*n = *textNode(secretPlaceholder)
	}
}
