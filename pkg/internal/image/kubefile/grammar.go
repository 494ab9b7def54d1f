package kubefile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/spelling"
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
		return literal(text)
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
	if keyword := spelling.Nearest(word, known); keyword != "" {
		return fmt.Errorf("%q is not an instruction: did you mean %s?", word, keyword)
	}
	return fmt.Errorf("%.40q is not an instruction: use one of %s", word, strings.Join(known, ", "))
}

// IsURL reports whether a source is to be downloaded.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "https://") || strings.HasPrefix(source, "http://")
}
