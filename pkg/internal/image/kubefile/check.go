package kubefile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	variableNamePattern      = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	settingNamePattern       = regexp.MustCompile(`^[^\s$=]+$`)
	applicationNamePattern   = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,252}$`)
	applicationSourcePattern = regexp.MustCompile(`^(local://|https?://|\$).`)
)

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
			if name, _, _ := strings.Cut(arg, "="); !variableNamePattern.MatchString(name) {
				return fmt.Errorf("%q is not a valid variable name: write NAME=DEFAULT, without spaces around the equals sign", name)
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
		return checkAssignments(Texts(i.Args))
	case AppEnv:
		return checkAssignments(args[1:])
	case App, CNI, CSI:
		if !applicationNamePattern.MatchString(args[0]) {
			return fmt.Errorf("%q is not a valid application name: use letters, digits, dots, dashes and underscores", args[0])
		}
		for _, source := range args[1:] {
			if strings.HasPrefix(source, "--") {
				return fmt.Errorf("%s comes after the application's name: write flags before it", source)
			}
			if !applicationSourcePattern.MatchString(source) {
				return fmt.Errorf("the source %q must start with local://, https:// or http://", source)
			}
		}
	case Run, Copy, Add:
		if strings.HasPrefix(args[0], "<<") {
			return errors.New("here-documents are not supported: put the text in a file")
		}
	case Launch, Cmds:
		if len(args) == 0 && !i.IsJSONList {
			return fmt.Errorf("%s has no arguments: write %[1]s [] for an empty list", i.Keyword)
		}
	}
	return nil
}

func checkAssignments(settings []string) error {
	seen := map[string]bool{}
	for _, setting := range settings {
		name, _, ok := strings.Cut(setting, "=")
		switch {
		case !ok || !settingNamePattern.MatchString(name):
			return fmt.Errorf("%q is not NAME=VALUE: quote a value that has spaces, and use no spaces around the equals sign", setting)
		case seen[name]:
			return fmt.Errorf("%s is set twice: remove one", name)
		}
		seen[name] = true
	}
	return nil
}

// checkOrder finds the errors that involve more than one instruction.
func (f *File) checkOrder() []error {
	var problems []error
	seen := map[Keyword]bool{}
	applications := map[string]bool{}
	inherits := false
	for n, i := range f.Instructions {
		problem := func(format string, args ...any) {
			problems = append(problems, f.WrapError(i, fmt.Errorf(format, args...)))
		}
		switch {
		case i.Keyword == From && seen[From]:
			problem("a Kubefile can have only one FROM: build the earlier stage as a separate image")
		case i.Keyword != From && i.Keyword != Arg && !seen[From]:
			problem("%s comes before FROM: start with FROM IMAGE, or FROM scratch", i.Keyword)
			return problems
		case (i.Keyword == Launch || i.Keyword == Cmds) && n != len(f.Instructions)-1:
			problem("%s must be the last instruction", i.Keyword)
		case i.Keyword == Launch && seen[Cmd]:
			problem("LAUNCH and CMD are mutually exclusive: add the command to an application with APPCMDS")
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
				problem("no APP before this line is named %q", name)
			}
		}
	}
	if !seen[From] {
		problems = append(problems, fmt.Errorf("%s has no FROM: start with FROM IMAGE, or FROM scratch", f.Name))
	}
	return problems
}
