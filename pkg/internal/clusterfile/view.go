package clusterfile

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// soundsSecret matches the names that people give to secrets.
var soundsSecret = regexp.MustCompile(`(?i)passw|passphrase|pwd|secret|token|credential|(api|access|private)[-_ ]?key|(\b|_)(pass|key)$|://[^/@\s]+:[^/@\s]+@`)

// View writes the cluster as a Clusterfile for people to read. Beyond every Secret, it hides variables,
// arguments, commands and file data that look as if they held one.
func View(c *Cluster) ([]byte, error) {
	documents, err := c.viewDocuments()
	if err != nil {
		return nil, err
	}
	return writeYAML(documents...)
}

// ViewJSON is View as one object: the Cluster, with the other documents in its field "documents".
func ViewJSON(c *Cluster) ([]byte, error) {
	documents, err := c.viewDocuments()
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

func (c *Cluster) viewDocuments() ([]*yaml.Node, error) {
	documents, err := c.documents(func(s Secret) Secret { return Secret(s.String()) })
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
	// A name comes before its value, and process before data.
	var name, process string
	for i := 0; i < len(n.Content); i += 2 {
		switch key, value := n.Content[i].Value, n.Content[i+1]; key {
		case "name":
			name = value.Value
		case "process":
			process = value.Value
		case "env":
			for j := 0; j < len(value.Content); j += 2 {
				hide(value.Content[j+1], soundsSecret.MatchString(value.Content[j].Value))
			}
		case "value", "data", "cmds":
			hide(value, key == "value" && soundsSecret.MatchString(name) || strings.Contains(process, string(ToSecret)))
		case "staticPodURLHeader":
			for j := 1; j < len(value.Content); j += 2 {
				hide(value.Content[j], true)
			}
		default:
			hideLikelySecrets(value)
		}
	}
}

// hide replaces the text in n, always or where it sounds secret.
func hide(n *yaml.Node, always bool) {
	for _, item := range n.Content {
		hide(item, always)
	}
	if n.Kind == yaml.ScalarNode && (always || soundsSecret.MatchString(n.Value)) {
		*n = *textNode(hidden)
	}
}
