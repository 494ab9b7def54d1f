package render

import (
	"bytes"
	"embed"
	"text/template"
)

//go:embed templates
var templates embed.FS

// Template fills in a file of the folder templates.
func Template[T any](name string, values T) ([]byte, error) {
	var data bytes.Buffer
	parsed, err := template.ParseFS(templates, "templates/"+name)
	if err == nil {
		err = parsed.Execute(&data, values)
	}
	return data.Bytes(), err
}
