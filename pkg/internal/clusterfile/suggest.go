package clusterfile

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
)

func (r *reader) unknownField(p pair, fields []field, path string) {
	if r.problems.full() {
		return
	}
	where := cmp.Or(path, "the document")
	// What follows a colon or an equals sign is a value, and may be a password.
	if i := strings.IndexAny(p.key, ":= "); i > 0 && isNull(p.value) {
		r.failf(p.line, "%q in %s needs a colon and a space before its value", p.key[:i], where)
		return
	}
	r.failf(p.line, "%s has no field %q: %s", where, p.key, likelyFix(p.key, fields))
}

func likelyFix(key string, fields []field) string {
	var names, used []string
	for _, f := range fields {
		if names = append(names, f.name); !f.isUnused() {
			used = append(used, f.name)
		}
	}
	if name := nearest(otherToolsWord(key), used); name != "" {
		return fmt.Sprintf("did you mean %q?", name)
	}
	for _, f := range fields {
		for _, inner := range fieldsWithin(f.typ) {
			if inner.name == key && nearest(key, names) == "" {
				return fmt.Sprintf("indent it under %q", f.name)
			}
		}
	}
	if name := nearest(key, names); name != "" {
		return fmt.Sprintf("did you mean %q?", name)
	}
	if len(used) > 20 {
		return "check its spelling and its indent"
	}
	return "check its indent, or use one of " + strings.Join(used, ", ")
}

func fieldsWithin(t reflect.Type) []field {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	return fieldsOf(t)
}

// otherToolsWord translates names that are no typing slips, but what such a field is called elsewhere.
func otherToolsWord(key string) string {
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

// orChoose ends a message about a word that is none of the choices.
func orChoose(word string, choices []string) string {
	if choice := nearest(word, choices); choice != "" {
		return fmt.Sprintf("did you mean %q?", choice)
	}
	return "use one of " + strings.Join(choices, ", ")
}

// nearest returns the choice of which word is most likely a slip, or nothing.
func nearest(word string, choices []string) string {
	best, least := "", min(1+len(word)/4, 3)+1
	for _, choice := range choices {
		if word == "" || max(len(word)-len(choice), len(choice)-len(word)) >= least {
			continue
		}
		if d := distance(strings.ToLower(word), strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	return best
}

// distance counts the letters that must be added, dropped, changed or swapped to turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
