package kubefile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Keyword is the first word of an instruction, in upper case.
type Keyword string

// sealer's instructions.
const (
	Add         Keyword = "ADD"
	App         Keyword = "APP"
	AppCmds     Keyword = "APPCMDS"
	AppEnv      Keyword = "APPENV"
	Arg         Keyword = "ARG"
	Cmd         Keyword = "CMD"
	Cmds        Keyword = "CMDS"
	CNI         Keyword = "CNI"
	Copy        Keyword = "COPY"
	CSI         Keyword = "CSI"
	Env         Keyword = "ENV"
	From        Keyword = "FROM"
	KubeVersion Keyword = "KUBEVERSION"
	Label       Keyword = "LABEL"
	Launch      Keyword = "LAUNCH"
	Maintainer  Keyword = "MAINTAINER"
	Run         Keyword = "RUN"
)

// yurtadm's own instructions.
const (
	Container  Keyword = "CONTAINER"
	Daemon     Keyword = "DAEMON"
	Kubernetes Keyword = "KUBERNETES"
	Manifest   Keyword = "MANIFEST"
)

// Scratch is the empty image.
const Scratch = "scratch"

// LocalScheme marks a source of an application as a path in the context.
const LocalScheme = "local://"

type style int

const (
	// words have quotes and variables.
	words style = iota
	// names have quotes, and a dollar sign stands for itself.
	names
	// verbatim text runs to the end of the line.
	verbatim
)

type rule struct {
	keywords    []Keyword
	usage       string
	flags       []string
	style       style
	least, most int
	// named instructions start with an application's name, also before a JSON list.
	named bool
}

func grammar() []rule {
	return []rule{
		{keywords: []Keyword{From}, usage: "[--platform=linux/ARCH] IMAGE", flags: []string{"platform"}, least: 1, most: 1},
		{keywords: []Keyword{Arg}, usage: "NAME[=DEFAULT]...", least: 1},
		{keywords: []Keyword{Env, Label}, usage: "NAME=VALUE...", least: 1},
		{keywords: []Keyword{Maintainer}, usage: "TEXT", style: verbatim, least: 1, most: 1},
		{keywords: []Keyword{Kubernetes}, usage: "VERSION", least: 1, most: 1},
		{keywords: []Keyword{KubeVersion}, usage: "RANGE", style: verbatim, least: 1, most: 1},
		{
			keywords: []Keyword{Copy}, usage: "[--from=CONTEXT] [--chmod=MODE] [--role=control-plane] SOURCE... TARGET",
			flags: []string{"from", "chmod", "chown", "role"}, least: 2,
		},
		{
			keywords: []Keyword{Add}, usage: "[--checksum=sha256:HEX] [--unpack] [--chmod=MODE] [--role=control-plane] SOURCE... TARGET",
			flags: []string{"checksum", "unpack", "chmod", "chown", "role"}, least: 2,
		},
		{
			keywords: []Keyword{Container}, usage: "[--pull=REFERENCE | --archive=FILE] [--from=CONTEXT] [--entrypoint=PATH] [--user=ID] NAME [SOURCE[:FOLDER]...]",
			flags: []string{"pull", "archive", "from", "entrypoint", "user"}, least: 1,
		},
		{keywords: []Keyword{Daemon, Manifest}, usage: "[--from=CONTEXT] FILE...", flags: []string{"from"}, least: 1},
		{keywords: []Keyword{App, CNI, CSI}, usage: "NAME SOURCE...", named: true, least: 2},
		{keywords: []Keyword{AppEnv}, usage: "APPLICATION NAME=VALUE...", style: names, named: true, least: 2},
		{keywords: []Keyword{AppCmds}, usage: `APPLICATION ["COMMAND"]`, style: verbatim, named: true, least: 2},
		{keywords: []Keyword{Run, Cmd}, usage: "COMMAND", style: verbatim, least: 1},
		{keywords: []Keyword{Cmds}, usage: `["COMMAND", ...]`, style: verbatim},
		{keywords: []Keyword{Launch}, usage: "APPLICATION...", style: names},
	}
}

func ruleFor(keyword Keyword) (rule, bool) {
	for _, rule := range grammar() {
		if slices.Contains(rule.keywords, keyword) {
			return rule, true
		}
	}
	return rule{}, false
}

// item turns an element of a JSON list into a word.
func (r rule) item(text string) Word {
	if r.style != words || !strings.Contains(text, "$") {
		return Literal(text)
	}
	return Word(`"` + strings.NewReplacer(`\$`, `\$`, `\`, `\\`, `"`, `\"`).Replace(text) + `"`)
}

func unknownKeyword(word string) error {
	var known []string
	for _, rule := range grammar() {
		for _, keyword := range rule.keywords {
			known = append(known, string(keyword))
		}
	}
	slices.Sort(known)
	for _, keyword := range known {
		if oneSlipApart(strings.ToUpper(word), keyword) {
			return fmt.Errorf("%q is not an instruction: did you mean %s?", word, keyword)
		}
	}
	return fmt.Errorf("%.40q is not an instruction: use one of %s", word, strings.Join(known, ", "))
}

// oneSlipApart reports whether one letter was added, dropped or changed, or two were swapped.
func oneSlipApart(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
}

var (
	variableName    = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	settingName     = regexp.MustCompile(`^[^\s$=]+$`)
	applicationName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,252}$`)
	applicationFrom = regexp.MustCompile(`^(local://|https?://|\$).`)
)

// IsURL reports whether a source is to be downloaded.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "https://") || strings.HasPrefix(source, "http://")
}

func (i *Instruction) checkArgs() error {
	args := Texts(i.Args)
	for _, value := range i.Flags {
		if err := value.check(); err != nil {
			return err
		}
	}
	switch i.Keyword {
	case Arg:
		for _, arg := range args {
			if name, _, _ := strings.Cut(arg, "="); !variableName.MatchString(name) {
				return fmt.Errorf("%q is not a variable's name: write NAME=DEFAULT, without spaces around the sign", name)
			}
		}
	case Env, Label:
		if len(args) > 1 && !strings.Contains(args[0], "=") && !strings.HasPrefix(args[1], "=") { // the old form, ENV NAME some value
			joined := i.Args[0] + "=" + i.Args[1]
			for _, word := range i.Args[2:] {
				joined += `\ ` + word
			}
			i.Args = []Word{joined}
		}
		return checkSettings(Texts(i.Args))
	case AppEnv:
		return checkSettings(args[1:])
	case App, CNI, CSI:
		if !applicationName.MatchString(args[0]) {
			return fmt.Errorf("%q cannot name an application: use letters, digits, dots, dashes and underscores", args[0])
		}
		for _, source := range args[1:] {
			if !applicationFrom.MatchString(source) {
				return fmt.Errorf("the source %q must start with local://, https:// or http://", source)
			}
		}
	case Run, Copy, Add:
		if strings.HasPrefix(args[0], "<<") {
			return errors.New("here-documents are not supported: put the text in a file")
		}
	case Launch, Cmds:
		if len(args) == 0 && !i.List {
			return fmt.Errorf("%s names nothing: write %[1]s [] if that is meant", i.Keyword)
		}
	}
	return nil
}

func checkSettings(settings []string) error {
	for _, setting := range settings {
		if name, _, ok := strings.Cut(setting, "="); !ok || !settingName.MatchString(name) {
			return fmt.Errorf("%q is not NAME=VALUE: quote a value that has spaces, and put none around the sign", setting)
		}
	}
	return nil
}

// checkOrder finds the faults that span instructions.
func (f *File) checkOrder() []error {
	var problems []error
	seen := map[Keyword]bool{}
	applications := map[string]bool{}
	inherits := false
	for n, i := range f.Instructions {
		problem := func(format string, args ...any) { problems = append(problems, f.At(i, fmt.Errorf(format, args...))) }
		switch {
		case i.Keyword == From && seen[From]:
			problem("a Kubefile has one FROM: build the earlier stage as an image of its own")
		case i.Keyword != From && i.Keyword != Arg && !seen[From]:
			problem("%s stands before FROM: start with FROM IMAGE, or FROM scratch", i.Keyword)
			return problems
		case (i.Keyword == Launch || i.Keyword == Cmds) && n != len(f.Instructions)-1:
			problem("%s must be the last instruction", i.Keyword)
		case i.Keyword == Launch && seen[Cmd]:
			problem("LAUNCH and CMD exclude each other: give the command to an application with APPCMDS")
		}
		seen[i.Keyword] = true
		var used []Word
		switch i.Keyword {
		case From:
			inherits = i.Args[0].Text() != Scratch
		case App, CNI, CSI:
			applications[i.Args[0].Text()] = true
		case AppEnv, AppCmds:
			used = i.Args[:1]
		case Launch:
			used = i.Args
		}
		for _, name := range Texts(used) {
			if !inherits && !applications[name] {
				problem("no APP before this line is called %q", name)
			}
		}
	}
	if !seen[From] {
		problems = append(problems, fmt.Errorf("%s has no FROM: start with FROM IMAGE, or FROM scratch", f.Name))
	}
	return problems
}
