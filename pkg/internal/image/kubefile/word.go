package kubefile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// Word is an argument as it is written, with its quotes, backslashes and variables.
type Word string

// Lookup returns the value of a variable, if it has one.
type Lookup func(name string) (string, bool)

var (
	plainWordPattern = regexp.MustCompile(`^[\w@%+=:,./*-]+$`)
	variablePattern  = regexp.MustCompile(`^\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?:(:[-+])((?:[^${}]|\$\w|\$\{\w+\})*))?\})`)
)

// literalWord returns a word that expands to exactly text.
func literalWord(text string) Word {
	if plainWordPattern.MatchString(text) {
		return Word(text)
	}
	return Word("'" + strings.ReplaceAll(text, "'", `'\''`) + "'")
}

// Expand removes quotes and backslashes as a shell does, and replaces $NAME, ${NAME}, ${NAME:-default}
// and ${NAME:+other}. A value is never split or expanded again. A variable that is not set is an error.
func (w Word) Expand(lookup Lookup) (string, error) {
	var out strings.Builder
	var quote byte
	for i := 0; i < len(w); i++ {
		switch c := w[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote == '\'':
			out.WriteByte(c)
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case c == '\\' && i+1 < len(w) && (quote == 0 || strings.IndexByte(`"$\`, w[i+1]) >= 0):
			i++
			out.WriteByte(w[i])
		case c == '$' && lookup != nil:
			value, length, err := expandVariable(string(w[i:]), lookup)
			if err != nil {
				return "", err
			}
			out.WriteString(value)
			i += length - 1
		default:
			out.WriteByte(c)
		}
		if out.Len() > maxSize {
			return "", fmt.Errorf("a value expands to more than %d bytes", maxSize)
		}
	}
	return out.String(), nil
}

func expandVariable(text string, lookup Lookup) (value string, length int, err error) {
	match := variablePattern.FindStringSubmatch(text)
	if match == nil && strings.HasPrefix(text, "${") {
		return "", 0, fmt.Errorf("invalid variable syntax in %q: write ${NAME}, ${NAME:-default} or ${NAME:+other}", text)
	} else if match == nil {
		return "$", 1, nil
	}
	name, operator, other := match[1]+match[2], match[3], Word(match[4])
	value, set := lookup(name)
	switch {
	case operator == ":-" && value == "", operator == ":+" && value != "":
		value, err = other.Expand(lookup)
	case operator == "" && !set:
		err = fmt.Errorf("$%s is not set: declare it with ARG, or write \\$ for a dollar sign", name)
	}
	return value, len(match[0]), err
}

// Text returns the word without its quotes, and with variables not expanded.
func (w Word) Text() string {
	text, _ := w.Expand(nil) // only variables can fail
	return text
}

// Texts returns the Text of each word.
func Texts(list []Word) []string {
	texts := make([]string, len(list))
	for i, word := range list {
		texts[i] = word.Text()
	}
	return texts
}

func (w Word) withoutVariables() Word { return literalWord(w.Text()) }

func (w Word) check() error {
	_, err := w.Expand(func(string) (string, bool) { return "", true })
	return err
}

// cutWord splits text at the first space that is neither quoted nor escaped.
func cutWord(text string) (Word, string, error) {
	var quote rune
	escaped := false
	for i, r := range text {
		switch {
		case escaped:
			escaped = false
		case r == '\\' && quote != '\'':
			escaped = true
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '\'' || r == '"'):
			quote = r
		case quote == 0 && strings.ContainsRune("“”", r):
			return "", "", errors.New("the line has a curly quote: use straight quotes")
		case quote == 0 && unicode.IsSpace(r):
			return Word(text[:i]), strings.TrimSpace(text[i:]), nil
		}
	}
	if quote != 0 {
		return "", "", fmt.Errorf("the quote %c is not closed", quote)
	}
	return Word(text), "", nil
}
