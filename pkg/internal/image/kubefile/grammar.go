package kubefile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/spelling"
)

// Keyword is the first word of an instruction, in upper case.
type Keyword string

// The instructions of sealer, the cluster installer whose Kubefiles yurtadm also builds.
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

// LocalScheme marks a source of an application as a path in the build context.
const LocalScheme = "local://"

type argStyle int

const (
	// styleExpanded arguments can contain quotes and variables.
	styleExpanded argStyle = iota
	// styleQuotedWithoutVariables arguments can contain quotes, and a dollar sign is literal.
	styleQuotedWithoutVariables
	// styleVerbatim takes the rest of the line as it is.
	styleVerbatim
)

// rule is the syntax that one or more instructions share.
type rule struct {
	keywords         []Keyword
	usage            string
	flags            []string
	argStyle         argStyle
	minArgs, maxArgs int // A maxArgs of 0 means no limit.
	// hasAppName is set if the first argument is an application's name, even before a JSON list.
	hasAppName bool
}

func grammar() []rule {
	return []rule{
		{keywords: []Keyword{From}, usage: "[--platform=linux/ARCH] IMAGE", flags: []string{"platform"}, minArgs: 1, maxArgs: 1},
		{keywords: []Keyword{Arg}, usage: "NAME[=DEFAULT]...", minArgs: 1},
		{keywords: []Keyword{Env, Label}, usage: "NAME=VALUE...", minArgs: 1},
		{keywords: []Keyword{Maintainer}, usage: "TEXT", argStyle: styleVerbatim, minArgs: 1, maxArgs: 1},
		{keywords: []Keyword{Kubernetes}, usage: "VERSION", minArgs: 1, maxArgs: 1},
		{keywords: []Keyword{KubeVersion}, usage: "RANGE", argStyle: styleVerbatim, minArgs: 1, maxArgs: 1},
		{
			keywords: []Keyword{Copy}, usage: "[--from=CONTEXT] [--chmod=MODE] [--role=control-plane] SOURCE... TARGET",
			flags: []string{"from", "chmod", "chown", "role"}, minArgs: 2,
		},
		{
			keywords: []Keyword{Add}, usage: "[--checksum=sha256:HEX] [--unpack] [--chmod=MODE] [--role=control-plane] SOURCE... TARGET",
			flags: []string{"checksum", "unpack", "chmod", "chown", "role"}, minArgs: 2,
		},
		{
			keywords: []Keyword{Container}, usage: "[--pull=REFERENCE | --archive=FILE] [--from=CONTEXT] [--entrypoint=PATH] [--user=ID] NAME [SOURCE[:DIR]...]",
			flags: []string{"pull", "archive", "from", "entrypoint", "user"}, minArgs: 1,
		},
		{keywords: []Keyword{Daemon, Manifest}, usage: "[--from=CONTEXT] FILE...", flags: []string{"from"}, minArgs: 1},
		{
			keywords: []Keyword{App}, usage: "[--namespace=NAMESPACE | --per-pool [--pool-selector=LABELS]] [--values=FILE]... NAME SOURCE...",
			flags: []string{"namespace", "values", "per-pool", "pool-selector"}, hasAppName: true, minArgs: 2,
		},
		{
			keywords: []Keyword{CNI, CSI}, usage: "[--namespace=NAMESPACE] [--values=FILE]... NAME SOURCE...",
			flags: []string{"namespace", "values"}, hasAppName: true, minArgs: 2,
		},
		{keywords: []Keyword{AppEnv}, usage: "APPLICATION NAME=VALUE...", argStyle: styleQuotedWithoutVariables, hasAppName: true, minArgs: 2},
		{keywords: []Keyword{AppCmds}, usage: `APPLICATION ["COMMAND"]`, argStyle: styleVerbatim, hasAppName: true, minArgs: 2},
		{keywords: []Keyword{Run, Cmd}, usage: "COMMAND", argStyle: styleVerbatim, minArgs: 1},
		{keywords: []Keyword{Cmds}, usage: `["COMMAND", ...]`, argStyle: styleVerbatim},
		{keywords: []Keyword{Launch}, usage: "APPLICATION...", argStyle: styleQuotedWithoutVariables},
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

// listItemToWord turns an element of a JSON list into a word.
func (r rule) listItemToWord(text string) Word {
	if r.argStyle != styleExpanded || !strings.Contains(text, "$") {
		return literalWord(text)
	}
	return Word(`"` + strings.NewReplacer(`\$`, `\$`, `\`, `\\`, `"`, `\"`).Replace(text) + `"`)
}

func unknownKeywordError(word string) error {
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

// IsURL reports whether a source must be downloaded.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "https://") || strings.HasPrefix(source, "http://")
}
