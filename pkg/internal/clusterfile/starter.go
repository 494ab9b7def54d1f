package clusterfile

import (
	"bytes"
	_ "embed"
	"text/template"
)

//go:embed starter.yaml
var starterTemplate string

// Starter is what a first Clusterfile is filled in with.
type Starter struct {
	Name, Image   string
	ControlPlanes []string
}

// Text returns the file, with the other common settings in comments.
func (s Starter) Text() ([]byte, error) {
	if err := ValidateName("cluster", s.Name); err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err := template.Must(template.New("").Parse(starterTemplate)).Execute(&text, s)
	return text.Bytes(), err
}
