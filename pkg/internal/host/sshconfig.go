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
	keyword  string // in lower case
	args     []string
	raw      string // the arguments as written, for a shell
	location string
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
		d := directive{location: fmt.Sprintf("%s:%d", name, i+1)}
		if end := strings.IndexAny(line, " \t="); end > 0 {
			d.keyword, d.raw = strings.ToLower(line[:end]), strings.TrimLeft(line[end:], " \t=")
		}
		d.args, err = splitArgs(d.raw)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", d.location, err)
		case len(d.args) == 0:
			return nil, fmt.Errorf("%s: %q has no value", d.location, line)
		case d.keyword == "include" && depth == maxDepth:
			return nil, fmt.Errorf("%s: Include is nested more than %d deep", d.location, maxDepth)
		case d.keyword == "include" && (strings.Contains(d.raw, "%") || strings.Contains(d.raw, "${")):
			return nil, fmt.Errorf("%s: yurtadm does not expand %% or ${} in Include", d.location)
		case d.keyword == "include":
			if d.included, err = readIncluded(dir, depth+1, d.args...); err != nil {
				return nil, err
			}
		}
		directives = append(directives, d)
	}
	return directives, nil
}

// splitArgs splits a line at blanks outside quotes, up to a comment.
func splitArgs(line string) ([]string, error) {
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
			return nil, errors.New("unterminated quote")
		}
		all = append(all, string(word))
	}
}

// matchesPatterns reports whether name matches one of the patterns, and none of those that begin with "!".
func matchesPatterns(name string, patterns []string) bool {
	found := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		matched := pattern == name
		if strings.ContainsAny(pattern, "*?") {
			matched, _ = path.Match(strings.NewReplacer(`\`, `\\`, `[`, `\[`).Replace(pattern), name)
		}
		if matched && negated {
			return false
		}
		found = found || matched
	}
	return found
}

// evaluator evaluates the configuration for one host.
type evaluator struct {
	*settings
	// final is set on the second pass, which "Match final" requests.
	final, wantsFinal bool
}

// configure sets the fields of s that are still empty from the configuration files.
func (s *settings) configure(ctx context.Context, files [][]directive) error {
	r := evaluator{settings: s}
	if err := r.walk(ctx, files, ""); err != nil || !r.wantsFinal {
		return err
	}
	r.final, s.hostName = true, s.host()
	return r.walk(ctx, files, "")
}

// walk applies the blocks that match. outerUnsupported is set if files were included from a Match block with a
// criterion that yurtadm does not support. It is that criterion.
func (r *evaluator) walk(ctx context.Context, files [][]directive, outerUnsupported string) error {
	for _, file := range files {
		active, unsupported := true, ""
		for _, d := range file {
			var err error
			switch {
			case d.keyword == "host" && r.final:
				active, unsupported = matchesPatterns(r.host(), d.args), ""
			case d.keyword == "host":
				active, unsupported = matchesPatterns(r.alias, d.args), ""
			case d.keyword == "match":
				active, unsupported, err = r.match(ctx, d.args)
			case !active:
			case d.keyword == "include":
				if err := r.walk(ctx, d.included, cmp.Or(unsupported, outerUnsupported)); err != nil {
					return err
				}
			default:
				var used bool
				if used, err = r.set(d); used && cmp.Or(unsupported, outerUnsupported) != "" {
					err = fmt.Errorf("yurtadm cannot evaluate \"Match %s\" for %s", cmp.Or(unsupported, outerUnsupported), r.alias)
				}
			}
			if err != nil {
				return fmt.Errorf("%s: %w", d.location, err)
			}
		}
	}
	return nil
}

// match evaluates a Match line. A criterion that yurtadm does not support counts as true, and is returned in
// unsupported.
func (r *evaluator) match(ctx context.Context, args []string) (active bool, unsupported string, err error) {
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
		var result bool
		switch criterion {
		case "all":
			result = true
		case "final", "canonical":
			result, r.wantsFinal = r.final, r.wantsFinal || criterion == "final"
		case "host":
			result = matchesPatterns(r.host(), strings.Split(strings.ToLower(value), ","))
		case "originalhost":
			result = matchesPatterns(strings.ToLower(r.alias), strings.Split(strings.ToLower(value), ","))
		case "user":
			result = matchesPatterns(r.loginUser(), strings.Split(value, ","))
		case "localuser":
			result = matchesPatterns(localUser().Username, strings.Split(value, ","))
		case "exec":
			if active {
				if result, err = r.matchExec(ctx, value); err != nil {
					return false, "", err
				}
			}
		default:
			unsupported, result = criterion, !negated
		}
		active = active && result != negated
	}
	return active, unsupported, nil
}

func (r *evaluator) matchExec(ctx context.Context, command string) (bool, error) {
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
