package clusterfile

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of a Clusterfile. The last two count each alias as a copy of its anchor's value.
const (
	maxFileSize = 4 << 20
	maxDepth    = 32
	maxValues   = 1_000_000
	maxTextSize = 4 * maxFileSize
)

var (
	errorPrefix      = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	tabIndent        = regexp.MustCompile(`^[ -]*\t`)
	unicodeSpace     = regexp.MustCompile(`(^|[:,-]) *[\x{A0}\x{2000}-\x{200B}\x{202F}\x{3000}]`)
	blankLineWithTab = regexp.MustCompile(`(?m)^\t[ \t]*(#.*)?$`)
)

// parseDocuments parses the YAML of a file, and skips empty documents.
func (r *reader) parseDocuments(text string) ([]*yaml.Node, bool) {
	roots, err := parseYAML(text)
	if err != nil && blankLineWithTab.MatchString(text) {
		// YAML allows tabs on a line that is blank or a comment, but the library does not.
		text = blankLineWithTab.ReplaceAllString(text, "")
		roots, err = parseYAML(text)
	}
	if err != nil {
		r.explainSyntax(text, err)
		return nil, false
	}
	for _, root := range roots {
		if !r.checkLimits(root, 1) {
			return nil, false
		}
	}
	return roots, true
}

func parseYAML(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) == 1 && !isNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}
}

func (r *reader) explainSyntax(text string, err error) {
	lines := strings.SplitAfter(text, "\n")
	index := findErrorLine(lines, err)
	message := errorPrefix.ReplaceAllString(err.Error(), "")
	mentions := func(words string) bool { return strings.Contains(message, words) }
	switch {
	case tabIndent.MatchString(lines[index]):
		message = "this line is indented with a tab: use spaces"
	case strings.HasPrefix(lines[index], "```"):
		message = "this is a code fence, probably copied from Markdown: remove it, and the one at the end"
	case unicodeSpace.MatchString(lines[index]), index > 0 && unicodeSpace.MatchString(lines[index-1]):
		message = "this line or the one above contains a non-ASCII space, probably copied from a web page: retype its spaces"
	case mentions("max depth"):
		r.failDepth(index + 1)
		return
	case mentions("unknown anchor"): // The library's message would quote what may be a password.
		message = "a value that starts with * refers to a YAML anchor, and no anchor with that name is defined above: if it is a string, put it in single quotes"
	case mentions("escape"), mentions("hexdecimal"):
		message = "a backslash has a special meaning between double quotes: use single quotes"
	case mentions("cannot start any token"), mentions("alphabetic"):
		message = "a value starts with a character that is special in YAML: put the value in single quotes"
	case mentions("mapping values are not allowed"):
		message = "a key is not allowed here: check the indentation, that the line above has a space after its colon, and that a value with \": \" in it has quotes"
	case mentions("expected ','"), mentions("end of stream"), mentions("document indicator"):
		message += ": look for a bracket or a quote that is not closed"
	default:
		message += ": check the indentation, the colon and the quotes here and on the line above"
	}
	r.failf(index+1, "%s", message)
}

// findErrorLine returns the index of the line that caused err. The library often reports the first line of the
// enclosing block, or no line. So this does a binary search for the shortest prefix of the file that fails with
// the same error. Each attempt parses the prefix again, so for a very large file the search stops early and the
// result is approximate.
func findErrorLine(lines []string, err error) int {
	low, high := 0, len(lines)-1
	if match := errorPrefix.FindStringSubmatch(err.Error()); match != nil {
		reported, _ := strconv.Atoi(match[1])
		low = min(max(reported-2, 0), high)
	}
	for budget := maxFileSize; low < high && budget > 0; {
		middle := (low + high) / 2
		prefix := strings.Join(lines[:middle+1], "")
		budget -= len(prefix)
		if _, prefixErr := parseYAML(prefix); prefixErr != nil && prefixErr.Error() == err.Error() {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return high
}

// checkLimits reports whether n is within the limits. The depth limit also stops a recursive anchor.
func (r *reader) checkLimits(n *yaml.Node, depth int) bool {
	if depth > maxDepth {
		r.failDepth(n.Line)
		return false
	}
	target := resolveAlias(n)
	if !r.countTowardSizeLimits(n.Line, 1, len(target.Value)) {
		return false
	}
	for _, child := range target.Content {
		if !r.checkLimits(child, depth+1) {
			return false
		}
	}
	return true
}

func (r *reader) failDepth(line int) {
	r.failf(line, "values are nested more than %d levels deep: check for extra brackets, or an alias inside its own anchor", maxDepth)
}

// countTowardSizeLimits adds to the size of the file with its aliases and ranges of host addresses expanded. It reports
// an error and returns false if a limit is exceeded.
func (r *reader) countTowardSizeLimits(line, values, text int) bool {
	r.valueCount += values
	r.textSize += text
	if r.valueCount > maxValues || r.textSize > maxTextSize {
		r.failf(line, "with its aliases and ranges expanded, the file has more than %d values or %d MiB of text: use fewer aliases or smaller ranges", maxValues, maxTextSize>>20)
		return false
	}
	return true
}

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// pair is a key of a mapping and its value.
type pair struct {
	key   string
	line  int
	value *yaml.Node
}

// pairs returns the entries of a mapping: its own keys first, then those merged in with <<.
func (r *reader) pairs(mapping *yaml.Node) []pair {
	var own []pair
	var merged []*yaml.Node
	lines := map[string]int{}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := resolveAlias(mapping.Content[i]), resolveAlias(mapping.Content[i+1])
		first, duplicate := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			r.failf(key.Line, "a key must be a string: if this is a template such as {{ .Name }}, render it first")
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case duplicate:
			r.failf(key.Line, "%q is set twice, first on line %d: remove one, or add the missing %s", key.Value, first, separatorBefore(key))
		default:
			lines[key.Value] = key.Line
			own = append(own, pair{key.Value, key.Line, value})
		}
	}
	for _, source := range merged {
		if resolveAlias(source).Kind != yaml.MappingNode {
			r.failf(source.Line, "<< can merge only a mapping")
			continue
		}
		for _, p := range r.pairs(resolveAlias(source)) {
			if _, set := lines[p.key]; !set {
				lines[p.key] = p.line
				own = append(own, p)
			}
		}
	}
	return own
}

func separatorBefore(key *yaml.Node) string {
	if key.Column == 1 {
		return "--- between two documents"
	}
	return "dash between two items"
}
