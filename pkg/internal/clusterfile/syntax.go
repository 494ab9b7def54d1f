package clusterfile

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of a Clusterfile. The last two count each alias as a copy of what it stands for.
const (
	maxFileSize = 4 << 20
	maxDepth    = 32
	maxValues   = 1_000_000
	maxText     = 4 * maxFileSize
)

var (
	errorPrefix  = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	tabIndent    = regexp.MustCompile(`^[ -]*\t`)
	oddSpace     = regexp.MustCompile(`(^|[:,-]) *[\x{A0}\x{2000}-\x{200B}\x{202F}\x{3000}]`)
	emptyWithTab = regexp.MustCompile(`(?m)^\t[ \t]*(#.*)?$`)
)

// documents parses the YAML of a file, and leaves out empty documents.
func (r *reader) documents(text string) ([]*yaml.Node, bool) {
	roots, err := parseYAML(text)
	if err != nil && emptyWithTab.MatchString(text) {
		// YAML allows tabs on a line that is blank or a comment, but the library does not.
		text = emptyWithTab.ReplaceAllString(text, "")
		roots, err = parseYAML(text)
	}
	if err != nil {
		r.explainSyntax(text, err)
		return nil, false
	}
	for _, root := range roots {
		if !r.withinLimits(root, 1) {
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
	index := faultyLine(lines, err)
	message := errorPrefix.ReplaceAllString(err.Error(), "")
	mentions := func(words string) bool { return strings.Contains(message, words) }
	switch {
	case tabIndent.MatchString(lines[index]):
		message = "this line is indented with a tab: use spaces"
	case strings.HasPrefix(lines[index], "```"):
		message = "this is a code fence, as copied from Markdown: remove it, and the one at the end"
	case oddSpace.MatchString(lines[index]), index > 0 && oddSpace.MatchString(lines[index-1]):
		message = "this line or the one above has a space that only looks plain, as copied from a web page: type its spaces again"
	case mentions("max depth"):
		r.failDepth(index + 1)
		return
	case mentions("unknown anchor"): // The library's message would quote what may be a password.
		message = "a value that starts with * refers to an anchor, and there is none of that name above: if it is text, put it in single quotes"
	case mentions("escape"), mentions("hexdecimal"):
		message = "a backslash has a special meaning between double quotes: use single quotes"
	case mentions("cannot start any token"), mentions("alphabetic"):
		message = "a value starts with a character that has a meaning in YAML: put the value in single quotes"
	case mentions("mapping values are not allowed"):
		message = "a key is out of place: check the indent, that the line above has a space after its colon, and that a value with \": \" in it has quotes"
	case mentions("expected ','"), mentions("end of stream"), mentions("document indicator"):
		message += ": look for a bracket or a quote that is not closed"
	default:
		message += ": check the indent, the colon and the quotes here and on the line above"
	}
	r.failf(index+1, "%s", message)
}

// faultyLine returns an index. The library often names the line where the enclosing block starts, or
// none. The line at fault is the first with which the file fails in the same way. Each try parses the
// file again, so a huge one gets only as close as a few tries come.
func faultyLine(lines []string, err error) int {
	low, high := 0, len(lines)-1
	if match := errorPrefix.FindStringSubmatch(err.Error()); match != nil {
		named, _ := strconv.Atoi(match[1])
		low = min(max(named-2, 0), high)
	}
	for budget := maxFileSize; low < high && budget > 0; {
		middle := (low + high) / 2
		start := strings.Join(lines[:middle+1], "")
		budget -= len(start)
		if _, early := parseYAML(start); early != nil && early.Error() == err.Error() {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return high
}

// withinLimits also stops an anchor that holds itself, which has no end to its depth.
func (r *reader) withinLimits(n *yaml.Node, depth int) bool {
	if depth > maxDepth {
		r.failDepth(n.Line)
		return false
	}
	target := resolve(n)
	if !r.spend(n.Line, 1, len(target.Value)) {
		return false
	}
	for _, child := range target.Content {
		if !r.withinLimits(child, depth+1) {
			return false
		}
	}
	return true
}

func (r *reader) failDepth(line int) {
	r.failf(line, "values are nested more than %d deep: look for stray brackets, or an alias inside its own anchor", maxDepth)
}

func (r *reader) spend(line, values, text int) bool {
	r.values += values
	r.textSize += text
	if r.values > maxValues || r.textSize > maxText {
		r.failf(line, "with its aliases and ranges written out, the file has more than %d values or %d MiB of text: repeat less", maxValues, maxText>>20)
		return false
	}
	return true
}

func resolve(n *yaml.Node) *yaml.Node {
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

// pairs lists a mapping, with what << merges in after its own keys.
func (r *reader) pairs(mapping *yaml.Node) []pair {
	var own []pair
	var merged []*yaml.Node
	lines := map[string]int{}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := resolve(mapping.Content[i]), resolve(mapping.Content[i+1])
		first, twice := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			r.failf(key.Line, "a key must be plain text: if this is a template such as {{ .Name }}, fill it in first")
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case twice:
			r.failf(key.Line, "%q is set twice, first on line %d: remove one, or put back a missing %s", key.Value, first, separatorBefore(key))
		default:
			lines[key.Value] = key.Line
			own = append(own, pair{key.Value, key.Line, value})
		}
	}
	for _, source := range merged {
		if resolve(source).Kind != yaml.MappingNode {
			r.failf(source.Line, "<< can merge only a mapping")
			continue
		}
		for _, p := range r.pairs(resolve(source)) {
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
