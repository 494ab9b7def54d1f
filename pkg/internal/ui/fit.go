package ui

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

const ellipsis = "..."

// Shorten escapes a line, and cuts it to width characters. It cuts between words if it can, so that a part of a name is
// not mistaken for another name.
func Shorten(line string, width int) string {
	runes := []rune(Escape(line))
	if len(runes) <= width {
		return string(runes)
	}
	kept := string(runes[:width-len(ellipsis)])
	if space := strings.LastIndex(kept, " "); space > len(kept)/2 {
		kept = kept[:space+1]
	}
	return kept + ellipsis
}

// Wrap escapes a text, and breaks it between words into at most maxLines. The first line keeps its leading spaces, and
// the others start with indent.
func Wrap(text string, width, maxLines int, indent string) (lines []string) {
	line, separator := text[:len(text)-len(strings.TrimLeft(text, " "))], ""
	for word := range strings.FieldsSeq(text) {
		word = Escape(word)
		if separator != "" && len(lines)+1 < maxLines && utf8.RuneCountInString(line+separator+word) > width {
			lines, line, separator = append(lines, Shorten(line, width)), indent, ""
		}
		if line, separator = line+separator+word, " "; utf8.RuneCountInString(line) > width && len(lines)+1 >= maxLines {
			break
		}
	}
	return append(lines, Shorten(line, width))
}

// JoinWithin joins the names that fit in width, and counts the rest. It returns "" if not even the first name fits.
func JoinWithin(names []string, width int) (joined string) {
	for shown := 1; shown <= min(len(names), width); shown++ {
		text := strings.Join(names[:shown], ", ")
		if shown < len(names) {
			text += fmt.Sprintf(" and %d more", len(names)-shown)
		}
		if len(text) <= width {
			joined = text
		}
	}
	return joined
}
