package bundle

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	placeholder = "(hidden)"
	// minSecretLength keeps a value such as "1" from being redacted wherever it occurs.
	minSecretLength = 6
)

// redactor holds the patterns of secrets. The first group of each match is kept, and the rest is redacted.
type redactor []*regexp.Regexp

// newRedactor matches the known secrets, and common formats of other secrets.
func newRedactor(known []string) redactor {
	known = slices.DeleteFunc(slices.Clone(known), func(secret string) bool { return len(secret) < minSecretLength })
	// One secret may contain another, so match the longest first.
	slices.SortFunc(known, func(a, b string) int { return len(b) - len(a) })
	var all redactor
	for _, secret := range slices.Compact(known) {
		all = append(all, regexp.MustCompile("()"+escapedPattern(secret)))
	}
	return append(all,
		regexp.MustCompile(`()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)`),
		regexp.MustCompile(`(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b`), // a bootstrap token
		regexp.MustCompile(`()\beyJ[\w-]+\.[\w-]*\.[\w-]+`),   // a JSON Web Token
		regexp.MustCompile(`(://[^/\s:@]*:)[^/\s@]+@`),        // a password in a URL
		regexp.MustCompile(`(?i)((?:passw(?:or)?d|passphrase|secret|token|key-data)\\?"?(?:=|: ?)\\?"?)[^\s"\\]+`),
	)
}

// escapedPattern returns a pattern that matches text, both literally and as escaped by logs, JSON, YAML, URLs and shells.
func escapedPattern(text string) string {
	const coded = `(?:(?:\\+[xuU]|%)[[:xdigit:]]{2,8})+`
	var pattern strings.Builder
	for _, r := range text {
		switch {
		case r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)):
			pattern.WriteRune(r)
		case r == '\'':
			pattern.WriteString(`(?:'\\+''|''|\\*'|` + coded + `)`)
		case r <= ' ': // YAML folds and indents lines.
			pattern.WriteString(`(?:\\*[\x00- ]+|\+|\\+[a-z]|` + coded + `)`)
		default:
			pattern.WriteString(`(?:\\*` + regexp.QuoteMeta(string(r)) + `|` + coded + `)`)
		}
	}
	return pattern.String()
}

func (s redactor) redact(text []byte) []byte {
	for _, secret := range s {
		text = secret.ReplaceAll(text, []byte("${1}"+placeholder))
	}
	return text
}
