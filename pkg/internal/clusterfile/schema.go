package clusterfile

import (
	"reflect"
)

// schema is the part of JSON Schema, draft 7, that a Clusterfile needs.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Patterns    map[string]*schema `json:"patternProperties,omitempty"`
	// Others is a schema, or false.
	Others any       `json:"additionalProperties,omitempty"`
	Items  *schema   `json:"items,omitempty"`
	AllOf  []*schema `json:"allOf,omitempty"`
	If     *schema   `json:"if,omitempty"`
	Then   *schema   `json:"then,omitempty"`
}

// Schema returns a JSON Schema of one document of a Clusterfile, for editors. It leaves the fields of
// Kubernetes' documents to Kubernetes' own schemas.
func Schema() ([]byte, error) {
	types := map[string]reflect.Type{
		kindCluster:     reflect.TypeFor[document[clusterSpec]](),
		kindConfig:      reflect.TypeFor[document[configSpec]](),
		kindApplication: reflect.TypeFor[document[applicationSpec]](),
	}
	kinds := &schema{}
	root := &schema{
		Dialect: "http://json-schema.org/draft-07/schema#", Title: "yurtadm Clusterfile, " + APIVersion,
		Type: []string{"object", "null"}, Required: []string{"kind"}, Properties: map[string]*schema{"kind": kinds},
	}
	for _, kind := range documentKinds() {
		kinds.Enum = append(kinds.Enum, kind.name)
		if t, ok := types[kind.name]; ok {
			body := schemaOf(t)
			body.Properties["apiVersion"] = &schema{Enum: kind.versions}
			body.Patterns = map[string]*schema{"^x-": {Description: "A place to keep anchors."}}
			isKind := &schema{Required: []string{"kind"}, Properties: map[string]*schema{"kind": {Enum: []string{kind.name}}}}
			root.AllOf = append(root.AllOf, &schema{If: isKind, Then: body})
		}
	}
	return writeJSON(root)
}

// schemaOf allows what decode allows: a number where text is wanted, and a lone item for a list of text.
func schemaOf(t reflect.Type) *schema {
	text := []string{"string", "number", "boolean", "null"}
	switch {
	case t == reflect.TypeFor[unused]():
		return &schema{}
	case t == reflect.TypeFor[envSpec]():
		return &schema{Type: []string{"object", "array", "string", "null"}, Items: &schema{Type: []string{"string"}}, Others: &schema{Type: text}}
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem())
	case t.Kind() == reflect.Struct:
		s := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, Others: false}
		for _, f := range fieldsOf(t) {
			s.Properties[f.name] = schemaOf(f.typ)
			if s.Properties[f.name].Description = f.doc; f.isUnused() {
				s.Properties[f.name].Description = "Has no effect: " + f.doc + "."
			}
		}
		return s
	case t.Kind() == reflect.Map:
		return &schema{Type: []string{"object", "null"}, Others: schemaOf(t.Elem())}
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.String:
		return &schema{Type: []string{"array", "string", "null"}, Items: schemaOf(t.Elem())}
	case t.Kind() == reflect.Slice:
		return &schema{Type: []string{"array", "null"}, Items: schemaOf(t.Elem())}
	case t.Kind() == reflect.Int, t.Kind() == reflect.Int64:
		return &schema{Type: []string{"integer", "string", "null"}}
	case t.Kind() == reflect.Bool:
		return &schema{Type: []string{"boolean", "string", "null"}}
	}
	return &schema{Type: text}
}
