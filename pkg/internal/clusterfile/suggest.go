package clusterfile

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/spelling"
)

func (r *reader) unknownField(p pair, fields []field, path string) {
	if r.problems.isFull() {
		return
	}
	where := cmp.Or(path, "the document")
	// The text after a colon or an equals sign is a value, and may be a password.
	if i := strings.IndexAny(p.key, ":= "); i > 0 && isNull(p.value) {
		r.failf(p.line, "%q in %s needs a colon and a space before its value", p.key[:i], where)
		return
	}
	r.failf(p.line, "%s has no field %q: %s", where, p.key, suggestFix(p.key, fields))
}

func suggestFix(key string, fields []field) string {
	var names, used []string // used omits sealer's fields that yurtadm accepts but ignores.
	for _, f := range fields {
		if names = append(names, f.name); !f.isIgnored() {
			used = append(used, f.name)
		}
	}
	if name := spelling.Nearest(translateFieldName(key), used); name != "" {
		return fmt.Sprintf("did you mean %q?", name)
	}
	for _, f := range fields {
		for _, inner := range nestedFields(f.typ) {
			if inner.name == key && spelling.Nearest(key, names) == "" {
				return fmt.Sprintf("indent it under %q", f.name)
			}
		}
	}
	if name := spelling.Nearest(key, names); name != "" {
		return fmt.Sprintf("did you mean %q?", name)
	}
	if len(used) > 20 {
		return "check its spelling and indentation"
	}
	return "check its indentation, or use one of " + strings.Join(used, ", ")
}

func nestedFields(t reflect.Type) []field {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	return fieldsOf(t)
}

// translateFieldName returns the Clusterfile's name for a field that other tools name differently, or "".
func translateFieldName(key string) string {
	switch strings.ToLower(key) {
	case "password", "pass":
		return "passwd"
	case "passphrase":
		return "pkPasswd"
	case "key", "keypath", "privatekey", "privatekeypath", "identityfile":
		return "pk"
	case "username":
		return "user"
	case "address", "addresses", "host", "iplist":
		return "ips"
	case "nodepool":
		return "pool"
	case "podcidr":
		return "podSubnet"
	case "svccidr", "servicecidr":
		return "serviceSubnet"
	}
	return ""
}

// suggestChoice returns the next step for an error about a word that is not one of the choices.
func suggestChoice(word string, choices []string) string {
	if choice := spelling.Nearest(word, choices); choice != "" {
		return fmt.Sprintf("did you mean %q?", choice)
	}
	return "use one of " + strings.Join(choices, ", ")
}
