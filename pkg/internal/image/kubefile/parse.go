// Package kubefile parses Kubefiles. It reads no other file and fetches nothing.
package kubefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// maxSize is the size in bytes of the largest Kubefile.
const maxSize = 1 << 20

// File is a Kubefile. Its instructions have known flags, a valid number of arguments and a valid order.
type File struct {
	Name         string
	Instructions []Instruction
}

// Instruction is one logical line.
type Instruction struct {
	// Line is where the instruction starts, counted from 1.
	Line    int
	Keyword Keyword
	// Flags holds "--name=value" by name.
	Flags map[string]Word
	Args  []Word
	// IsJSONList is set if the arguments were written as a JSON list.
	IsJSONList bool
}

// Load reads the Kubefile at a path.
func Load(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Read(path, file)
}

// Read reads a Kubefile from in. name is used in errors.
func Read(name string, in io.Reader) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(in, maxSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(name, data)
}

// Parse reads a Kubefile. The error has one line for each invalid instruction.
func Parse(name string, data []byte) (*File, error) {
	if len(data) > maxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes for a Kubefile", name, maxSize)
	}
	text, err := textfile.Decode(name, data)
	if err != nil {
		return nil, err
	}
	file := &File{Name: name}
	var problems []error
	for _, line := range logicalLines(textfile.UnixLines(text)) {
		instruction, err := parseInstruction(line)
		if err != nil {
			problems = append(problems, file.WrapError(instruction, err))
		}
		file.Instructions = append(file.Instructions, instruction)
	}
	if len(problems) == 0 {
		problems = file.checkOrder()
	}
	const maxProblems = 10
	if len(problems) > maxProblems {
		problems = append(problems[:maxProblems:maxProblems], fmt.Errorf("and %d more", len(problems)-maxProblems))
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return file, nil
}

// Location returns the location of an instruction, as "Kubefile:3".
func (f *File) Location(i Instruction) string { return fmt.Sprintf("%s:%d", f.Name, i.Line) }

// WrapError prefixes an error with the location of an instruction.
func (f *File) WrapError(i Instruction, err error) error {
	return fmt.Errorf("%s: %w", f.Location(i), err)
}

type logicalLine struct {
	number int
	text   string
}

var escapeDirectivePattern = regexp.MustCompile(`(?i)^#\s*escape\s*=\s*[^\\\s]$`)

// logicalLines joins continued lines, and drops comments and empty lines, also within an instruction.
func logicalLines(text string) []logicalLine {
	var lines []logicalLine
	var pending strings.Builder
	start := 0
	for i, line := range strings.Split(text, "\n") {
		trimmed := strings.TrimSpace(line)
		directive := len(lines) == 0 && start == 0 && escapeDirectivePattern.MatchString(trimmed)
		if trimmed == "" || trimmed[0] == '#' && !directive {
			continue
		}
		if start == 0 {
			start = i + 1
		}
		part, continued := strings.CutSuffix(strings.TrimRightFunc(line, unicode.IsSpace), `\`)
		pending.WriteString(part)
		if !continued {
			lines = append(lines, logicalLine{start, pending.String()})
			pending.Reset()
			start = 0
		}
	}
	if start != 0 {
		lines = append(lines, logicalLine{start, pending.String()})
	}
	return lines
}

func parseInstruction(line logicalLine) (Instruction, error) {
	first, rest := cutField(line.text)
	i := Instruction{Line: line.number, Keyword: Keyword(strings.ToUpper(first))}
	rule, known := ruleFor(i.Keyword)
	switch {
	case !utf8.ValidString(line.text) || strings.ContainsFunc(line.text, isBinary):
		return i, errors.New("the line is not valid text: remove its control character, or save the file as UTF-8")
	case strings.HasPrefix(first, "#"):
		return i, errors.New("the escape directive is not supported: continue lines with a backslash")
	case !known:
		return i, unknownKeywordError(first)
	}
	rest, err := i.cutFlags(rest, rule)
	if err != nil {
		return i, err
	}
	if err := i.cutArgs(rest, rule); err != nil {
		return i, err
	}
	if len(i.Args) < rule.minArgs || rule.maxArgs > 0 && len(i.Args) > rule.maxArgs {
		return i, fmt.Errorf("wrong number of arguments: write %s %s", i.Keyword, rule.usage)
	}
	return i, i.checkArgs()
}

func isBinary(r rune) bool { return unicode.IsControl(r) && r != '\t' }

func cutField(text string) (field, rest string) {
	text = strings.TrimSpace(text)
	if end := strings.IndexFunc(text, unicode.IsSpace); end >= 0 {
		return text[:end], strings.TrimSpace(text[end:])
	}
	return text, ""
}

func (i *Instruction) cutFlags(text string, rule rule) (string, error) {
	for strings.HasPrefix(text, "--") {
		word, rest, err := cutWord(text)
		if err != nil {
			return "", err
		}
		name, value, hasValue := strings.Cut(string(word[2:]), "=")
		earlier, repeated := i.Flags[name]
		switch {
		case !slices.Contains(rule.flags, name):
			return "", fmt.Errorf("%s has no flag --%s: write %[1]s %[3]s", i.Keyword, name, rule.usage)
		case repeated && name == "values" && value != "": // As in Helm, it can be repeated or a comma-separated list.
			value = string(earlier) + "," + value
		case repeated && name != "values":
			return "", fmt.Errorf("--%s is given twice", name)
		case !hasValue && (name == "unpack" || name == "per-pool"):
			value = "true"
		case value == "":
			return "", fmt.Errorf("--%s needs a value: write --%[1]s=VALUE", name)
		}
		if i.Flags == nil {
			i.Flags = map[string]Word{}
		}
		i.Flags[name], text = Word(value), rest
	}
	return text, nil
}

func (i *Instruction) cutArgs(text string, rule rule) error {
	if rule.hasAppName && !strings.HasPrefix(text, "[") && text != "" {
		var name string
		name, text = cutField(text)
		i.Args = []Word{literalWord(name)}
	}
	if strings.HasPrefix(text, "[") {
		var list []string
		decoder := json.NewDecoder(strings.NewReader(text))
		err := decoder.Decode(&list)
		if rest := strings.TrimSpace(text[decoder.InputOffset():]); err == nil && (rest == "" || rest[0] == '#') {
			for _, item := range list {
				word := rule.listItemToWord(item)
				if err := word.check(); err != nil {
					return err
				}
				i.Args = append(i.Args, word)
			}
			i.IsJSONList = true
			return nil
		}
		if rule.argStyle == styleQuotedWithoutVariables || listStartPattern.MatchString(text) && !shellTestPattern.MatchString(text) {
			return errors.New(`the list is not valid JSON: write ["one", "two"], with straight double quotes`)
		}
	}
	if rule.argStyle == styleVerbatim {
		if text != "" {
			i.Args = append(i.Args, literalWord(text))
		}
		return nil
	}
	for text != "" && text[0] != '#' {
		word, rest, err := cutWord(text)
		if err == nil && rule.argStyle == styleQuotedWithoutVariables {
			word = word.withoutVariables()
		} else if err == nil {
			err = word.check()
		}
		if err != nil {
			return err
		}
		i.Args, text = append(i.Args, word), rest
	}
	return nil
}

// A leading bracket does not always start a JSON list: a glob and the shell's [ command have one too.
var (
	listStartPattern = regexp.MustCompile(`^\[\s*["'“‘]`)
	shellTestPattern = regexp.MustCompile(`^\[ .* (!?=|-[a-z]{2}) .* \]\s*(&&|\|\||;|$)`)
)

// String returns the instruction on one line.
func (i Instruction) String() string {
	rule, _ := ruleFor(i.Keyword)
	parts := []string{string(i.Keyword)}
	for _, name := range slices.Sorted(maps.Keys(i.Flags)) {
		parts = append(parts, "--"+name+"="+string(i.Flags[name]))
	}
	args := i.Args
	if rule.hasAppName && rule.argStyle == styleVerbatim {
		parts, args = append(parts, args[0].Text()), args[1:]
	}
	if rule.argStyle == styleVerbatim && i.IsJSONList {
		var list strings.Builder
		encoder := json.NewEncoder(&list)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(Texts(args)) // strings always encode
		return strings.Join(append(parts, strings.TrimSpace(list.String())), " ")
	}
	for _, arg := range args {
		if rule.argStyle == styleVerbatim {
			parts = append(parts, arg.Text())
		} else {
			parts = append(parts, string(arg))
		}
	}
	return strings.Join(parts, " ")
}
