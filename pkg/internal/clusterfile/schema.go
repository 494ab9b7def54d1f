package clusterfile

import (
	"reflect"
)

// schema is the part of JSON Schema, draft 7, that a Clusterfile needs.
type schema struct {
	Dialect           string             `json:"$schema,omitempty"`
	Title             string             `json:"title,omitempty"`
	Description       string             `json:"description,omitempty"`
	Type              []string           `json:"type,omitempty"`
	Enum              []string           `json:"enum,omitempty"`
	Required          []string           `json:"required,omitempty"`
	Properties        map[string]*schema `json:"properties,omitempty"`
	PatternProperties map[string]*schema `json:"patternProperties,omitempty"`
	// AdditionalProperties is a schema, or false.
	AdditionalProperties any       `json:"additionalProperties,omitempty"`
	Items                *schema   `json:"items,omitempty"`
	AllOf                []*schema `json:"allOf,omitempty"`
	If                   *schema   `json:"if,omitempty"`
	Then                 *schema   `json:"then,omitempty"`
}

// Schema returns the JSON Schema of one Clusterfile document, for editors. It does not cover the fields of
// Kubernetes documents, which have their own schemas.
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
			body.PatternProperties = map[string]*schema{"^x-": {Description: "Ignored. Use it to define YAML anchors."}}
			isKind := &schema{Required: []string{"kind"}, Properties: map[string]*schema{"kind": {Enum: []string{kind.name}}}}
			root.AllOf = append(root.AllOf, &schema{If: isKind, Then: body})
		}
	}
	return writeJSON(root)
}

// schemaOf accepts what decode accepts: a number for a string, and a single item for a list of strings.
func schemaOf(t reflect.Type) *schema {
	text := []string{"string", "number", "boolean", "null"}
	switch {
	case t == reflect.TypeFor[ignoredField]():
		return &schema{}
	case t == reflect.TypeFor[envSpec]():
		return &schema{Type: []string{"object", "array", "string", "null"}, Items: &schema{Type: []string{"string"}}, AdditionalProperties: &schema{Type: text}}
	case t == reflect.TypeFor[PoolValues]():
		return &schema{Type: []string{"object", "null"}, AdditionalProperties: &schema{Type: []string{"object", "null"}}}
	case t == reflect.TypeFor[[]waveSpec]():
		wave := &schema{Type: []string{"string", "integer", "object"}, Properties: map[string]*schema{"upTo": {Type: []string{"string", "integer"}}}, AdditionalProperties: false}
		return &schema{Type: []string{"array", "string", "integer", "null"}, Items: wave}
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem())
	case t.Kind() == reflect.Struct:
		s := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, AdditionalProperties: false}
		for _, f := range fieldsOf(t) {
			s.Properties[f.name] = schemaOf(f.typ)
			if s.Properties[f.name].Description = f.doc; f.isIgnored() {
				s.Properties[f.name].Description = "Has no effect: " + f.doc + "."
			}
		}
		return s
	case t.Kind() == reflect.Map:
		return &schema{Type: []string{"object", "null"}, AdditionalProperties: schemaOf(t.Elem())}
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
