package history

import (
	"regexp"
	"strings"
)

// Hidden replaces a secret.
const Hidden = "(hidden)"

// The limits of an entry's texts, in bytes.
const (
	maxCommandLength = 1024
	maxNameLength    = 256
)

var (
	// The user part of a URL may be a token, a password may contain any character, and a query may hold a signature.
	urlCredentials = regexp.MustCompile(`(://)\S*@`)
	urlQuery       = regexp.MustCompile(`(://[^\s?]*\?)[^\s']+`)
	// USER:PASSWORD@HOST has no scheme, and NAME:TAG@DIGEST looks like it.
	bareCredentials = regexp.MustCompile(`([^\s:=']+:)\S+@`)
	trailingDigest  = regexp.MustCompile(`@sha(?:256|512):[[:xdigit:]]+'?$`)
	bootstrapToken  = regexp.MustCompile(`(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b`)
	webToken        = regexp.MustCompile(`\beyJ[\w-]+\.[\w-]*\.[\w-]+`)
)

// HideCredentials hides the tokens, and the credentials of URLs and image references, in one argument of a command.
func HideCredentials(word string) string {
	digest := trailingDigest.FindString(word)
	word = strings.TrimSuffix(word, digest)
	if strings.Contains(word, "://") {
		word = urlQuery.ReplaceAllString(urlCredentials.ReplaceAllString(word, "${1}"+Hidden+"@"), "${1}"+Hidden)
	} else {
		word = bareCredentials.ReplaceAllString(word, "${1}"+Hidden+"@")
	}
	return webToken.ReplaceAllString(bootstrapToken.ReplaceAllString(word, "${1}"+Hidden), Hidden) + digest
}

// cleanCommand hides credentials again, because the text may come from another client.
func cleanCommand(text string) string {
	words := strings.Split(Shorten(text, 64*maxCommandLength), " ")
	for i, word := range words {
		words[i] = HideCredentials(word)
	}
	return Shorten(strings.Join(words, " "), maxCommandLength)
}

// Shorten cuts a text to at most limit bytes, and marks the cut.
func Shorten(text string, limit int) string {
	const mark = "..."
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}
