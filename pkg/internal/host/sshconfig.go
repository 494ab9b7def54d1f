package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// directive is one line of an ssh_config file.
type directive struct {
	keyword string // in lower case
	args    []string
	raw     string // the arguments as written, for a shell
	where   string
	// included holds the files of an Include.
	included [][]directive
}

// readConfig reads the named file or else, as ssh does, the user's and then the system's.
func readConfig(named string) ([][]directive, error) {
	const systemDir = "/etc/ssh"
	userDir := expandHome("~/.ssh")
	switch named {
	case "none":
		return nil, nil
	case "":
		own, err := readIncluded(userDir, 0, "config")
		if err != nil {
			return nil, err
		}
		system, err := readIncluded(systemDir, 0, "ssh_config")
		return append(own, system...), err
	}
	file, err := readDirectives(expandHome(named), userDir, 0)
	return [][]directive{file}, err
}

func readIncluded(dir string, depth int, patterns ...string) ([][]directive, error) {
	var files [][]directive
	for _, pattern := range patterns {
		if pattern = expandHome(pattern); !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		names, err := filepath.Glob(pattern)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", pattern, err)
		}
		for _, name := range names {
			hidden := filepath.Base(name)[0] == '.' && filepath.Base(pattern)[0] != '.'
			if info, err := os.Stat(name); hidden || errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
				continue
			}
			file, err := readDirectives(name, dir, depth)
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func readDirectives(name, dir string, depth int) ([]directive, error) {
	const maxDepth = 16
	data, err := textfile.Read(name)
	if err != nil {
		return nil, err
	}
	var directives []directive
	for i, line := range strings.Split(string(data), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		d := directive{where: fmt.Sprintf("%s:%d", name, i+1)}
		if end := strings.IndexAny(line, " \t="); end > 0 {
			d.keyword, d.raw = strings.ToLower(line[:end]), strings.TrimLeft(line[end:], " \t=")
		}
		d.args, err = words(d.raw)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", d.where, err)
		case len(d.args) == 0:
			return nil, fmt.Errorf("%s: %q has no value", d.where, line)
		case d.keyword == "include" && depth == maxDepth:
			return nil, fmt.Errorf("%s: Include is nested more than %d deep", d.where, maxDepth)
		case d.keyword == "include" && (strings.Contains(d.raw, "%") || strings.Contains(d.raw, "${")):
			return nil, fmt.Errorf("%s: yurtadm does not expand %% or ${} in Include", d.where)
		case d.keyword == "include":
			if d.included, err = readIncluded(dir, depth+1, d.args...); err != nil {
				return nil, err
			}
		}
		directives = append(directives, d)
	}
	return directives, nil
}

// words splits a line at blanks outside quotes, up to a comment.
func words(line string) ([]string, error) {
	var all []string
	for {
		if line = strings.TrimLeft(line, " \t"); line == "" || line[0] == '#' {
			return all, nil
		}
		var word []byte
		var quote byte
		for ; line != "" && (quote != 0 || line[0] != ' ' && line[0] != '\t'); line = line[1:] {
			switch c := line[0]; {
			case c == '\\' && len(line) > 1 && (strings.ContainsAny(line[1:2], `"'\`) || quote == 0 && line[1] == ' '):
				line = line[1:]
				word = append(word, line[0])
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case quote != 0 && c == quote:
				quote = 0
			default:
				word = append(word, c)
			}
		}
		if quote != 0 {
			return nil, errors.New("a quote is not closed")
		}
		all = append(all, string(word))
	}
}

// matches reports whether name fits one of the patterns, and none of those that begin with "!".
func matches(name string, patterns []string) bool {
	found := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		fits := pattern == name
		if strings.ContainsAny(pattern, "*?") {
			fits, _ = path.Match(strings.NewReplacer(`\`, `\\`, `[`, `\[`).Replace(pattern), name)
		}
		if fits && negated {
			return false
		}
		found = found || fits
	}
	return found
}

// reading is one host's walk through the configuration.
type reading struct {
	*settings
	// final is set on the second walk, which a "Match final" asks for.
	final, wantsFinal bool
}

// configure fills in what the files say about a host and s does not yet.
func (s *settings) configure(ctx context.Context, files [][]directive) error {
	r := reading{settings: s}
	if err := r.walk(ctx, files, ""); err != nil || !r.wantsFinal {
		return err
	}
	r.final, s.hostName = true, s.host()
	return r.walk(ctx, files, "")
}

// walk applies the blocks that match. outerDoubt names a condition around files that we cannot judge.
func (r *reading) walk(ctx context.Context, files [][]directive, outerDoubt string) error {
	for _, file := range files {
		active, doubt := true, ""
		for _, d := range file {
			var err error
			switch {
			case d.keyword == "host" && r.final:
				active, doubt = matches(r.host(), d.args), ""
			case d.keyword == "host":
				active, doubt = matches(r.alias, d.args), ""
			case d.keyword == "match":
				active, doubt, err = r.match(ctx, d.args)
			case !active:
			case d.keyword == "include":
				if err := r.walk(ctx, d.included, cmp.Or(doubt, outerDoubt)); err != nil {
					return err
				}
			default:
				var used bool
				if used, err = r.set(d); used && cmp.Or(doubt, outerDoubt) != "" {
					err = fmt.Errorf("yurtadm cannot tell whether \"Match %s\" holds for %s", cmp.Or(doubt, outerDoubt), r.alias)
				}
			}
			if err != nil {
				return fmt.Errorf("%s: %w", d.where, err)
			}
		}
	}
	return nil
}

// match judges a Match line. doubt is a criterion that we do not know, where all others hold.
func (r *reading) match(ctx context.Context, args []string) (active bool, doubt string, err error) {
	active = true
	for ; len(args) > 0; args = args[1:] {
		criterion, value, joined := strings.Cut(args[0], "=")
		criterion, negated := strings.CutPrefix(strings.ToLower(criterion), "!")
		if !joined && !slices.Contains([]string{"all", "final", "canonical"}, criterion) {
			if args = args[1:]; len(args) == 0 {
				return false, "", fmt.Errorf("\"Match %s\" has no value", criterion)
			}
			value = args[0]
		}
		var holds bool
		switch criterion {
		case "all":
			holds = true
		case "final", "canonical":
			holds, r.wantsFinal = r.final, r.wantsFinal || criterion == "final"
		case "host":
			holds = matches(r.host(), strings.Split(strings.ToLower(value), ","))
		case "originalhost":
			holds = matches(strings.ToLower(r.alias), strings.Split(strings.ToLower(value), ","))
		case "user":
			holds = matches(r.loginUser(), strings.Split(value, ","))
		case "localuser":
			holds = matches(localUser().Username, strings.Split(value, ","))
		case "exec":
			if active {
				if holds, err = r.succeeds(ctx, value); err != nil {
					return false, "", err
				}
			}
		default:
			doubt, holds = criterion, !negated
		}
		active = active && holds != negated
	}
	return active, doubt, nil
}

func (r *reading) succeeds(ctx context.Context, command string) (bool, error) {
	command, err := r.expand(command)
	if err != nil {
		return false, err
	}
	err = userShell(ctx, command).Run()
	if _, failed := errors.AsType[*exec.ExitError](err); failed {
		return false, ctx.Err()
	}
	return err == nil, err
}

func userShell(ctx context.Context, command string) *exec.Cmd {
	return exec.CommandContext(ctx, cmp.Or(os.Getenv("SHELL"), "sh"), "-c", command)
}
