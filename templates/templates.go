// Package templates embeds the text that yurtadm installs or prints: systemd units, settings files,
// manifests and the starter Clusterfile. Each has a type whose fields are its values.
//
// A change to a unit or a settings file, even to a comment, restarts its service on existing hosts.
// A template's own comments are not rendered.
//
// The package is for yurtadm's own use, and its Go API may change in any release.
package templates

import (
	"bytes"
	"embed"
	"path"
	"strconv"
	"text/template"
)

// Template is a file with its values.
type Template interface {
	Render() ([]byte, error)
}

//go:embed systemd settings manifests addon Clusterfile
var files embed.FS

func render(name string, values Template) ([]byte, error) {
	parsed, err := template.New(path.Base(name)).Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(files, name)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if err := parsed.Execute(&text, values); err != nil {
		return nil, err
	}
	return text.Bytes(), nil
}
