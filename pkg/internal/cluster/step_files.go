package cluster

import (
	"bytes"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"text/template"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

//go:embed templates
var templates embed.FS

// fileSet collects the files of one step, and the first error in making them.
type fileSet struct {
	files []host.File
	err   error
}

func (s *fileSet) add(path string, mode fs.FileMode, data []byte, err error) {
	s.files = append(s.files, host.NewFile(path, mode, data))
	if s.err == nil && err != nil {
		s.err = fmt.Errorf("make %s: %w", path, err)
	}
}

func (s *fileSet) text(path string, lines ...string) {
	s.add(path, 0o644, []byte(strings.Join(lines, "\n")+"\n"), nil)
}

func addYAML[T any](s *fileSet, path string, value T) {
	data, err := yaml.Marshal(value)
	s.add(path, 0o644, data, err)
}

func addTemplate[T any](s *fileSet, path, name string, values T) {
	data, err := render(name, values)
	s.add(path, 0o644, data, err)
}

func render[T any](name string, values T) ([]byte, error) {
	var data bytes.Buffer
	parsed, err := template.ParseFS(templates, "templates/"+name)
	if err == nil {
		err = parsed.Execute(&data, values)
	}
	return data.Bytes(), err
}

func (s *fileSet) inPlace(ctx context.Context, m *machine) (bool, error) {
	if s.err != nil {
		return false, s.err
	}
	differing, err := host.Differing(ctx, m.conn, s.files)
	return len(differing) == 0, err
}

// writeFiles is a step that only puts files in place, in order.
func writeFiles(name string, on []*machine, files func(*machine) *fileSet) *step {
	return &step{
		Name: name, On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) { return files(m).inPlace(ctx, m) },
		Do:   func(ctx context.Context, m *machine) error { return host.Sync(ctx, m.conn, files(m).files...) },
	}
}

// removeFile is a step that removes one file.
func removeFile(name string, on []*machine, path string) *step {
	return &step{
		Name: name, On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			return host.Holds(ctx, m.conn, `[ ! -e "$1" ]`, path)
		},
		Do: func(ctx context.Context, m *machine) error {
			return m.conn.Run(ctx, host.Script(`rm -f "$1"; sync "${1%/*}"`, path))
		},
	}
}

// thenRun gives a step that writes files the command that puts them into effect, and maybe one that
// checks that they are.
func thenRun(s *step, check, act func(*machine) host.Command) *step {
	written, write := s.Done, s.Do
	s.Done = func(ctx context.Context, m *machine) (bool, error) {
		if is, err := written(ctx, m); !is || err != nil || check == nil {
			return is, err
		}
		return host.Succeeds(ctx, m.conn, check(m))
	}
	s.Do = func(ctx context.Context, m *machine) error {
		if err := write(ctx, m); err != nil {
			return err
		}
		return m.conn.Run(ctx, act(m))
	}
	return s
}
