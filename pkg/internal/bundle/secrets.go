package bundle

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	hidden = "(hidden)"
	// shortest keeps a value such as "1" from being hidden wherever it occurs.
	shortest = 6
)

// secrets match what must not be shown, after a first group that is kept.
type secrets []*regexp.Regexp

// newSecrets matches the known secrets, and others by their look.
func newSecrets(known []string) secrets {
	known = slices.DeleteFunc(slices.Clone(known), func(secret string) bool { return len(secret) < shortest })
	// One secret may hold another.
	slices.SortFunc(known, func(a, b string) int { return len(b) - len(a) })
	var all secrets
	for _, secret := range slices.Compact(known) {
		all = append(all, regexp.MustCompile("()"+anySpelling(secret)))
	}
	return append(all,
		regexp.MustCompile(`()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)`),
		regexp.MustCompile(`(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b`),
		regexp.MustCompile(`()\beyJ[\w-]+\.[\w-]*\.[\w-]+`),
		regexp.MustCompile(`(://[^/\s:@]*:)[^/\s@]+@`),
		regexp.MustCompile(`(?i)((?:passw(?:or)?d|passphrase|secret|token|key-data)\\?"?(?:=|: ?)\\?"?)[^\s"\\]+`),
	)
}

// anySpelling is a pattern for text as it is, and as logs, JSON, YAML, URLs and shells escape it.
func anySpelling(text string) string {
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

func (s secrets) hide(text []byte) []byte {
	for _, secret := range s {
		text = secret.ReplaceAll(text, []byte("${1}"+hidden))
	}
	return text
}
