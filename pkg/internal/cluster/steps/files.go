package steps

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

// FileSet collects the files of one step, and the first error from generating them.
type FileSet struct {
	Files []host.File
	err   error
}

// Add adds a file. err is the error from generating its content, if any.
func (s *FileSet) Add(path string, mode fs.FileMode, data []byte, err error) {
	s.Files = append(s.Files, host.NewFile(path, mode, data))
	if s.err == nil && err != nil {
		s.err = fmt.Errorf("generate %s: %w", path, err)
	}
}

// AddMarker adds a marker file, whose content does not matter.
func (s *FileSet) AddMarker(path string) { s.Add(path, 0o644, []byte("\n"), nil) }

// AddYAML adds a value as a YAML file.
func AddYAML[T any](s *FileSet, path string, value T) {
	data, err := yaml.Marshal(value)
	s.Add(path, 0o644, data, err)
}

// AddTemplate adds a file from a template.
func (s *FileSet) AddTemplate(path string, template templates.Template) {
	data, err := template.Render()
	s.Add(path, 0o644, data, err)
}

// IsUpToDate reports whether all the files are up to date on a host.
func (s *FileSet) IsUpToDate(ctx context.Context, h *session.Host) (bool, error) {
	if s.err != nil {
		return false, s.err
	}
	differing, err := host.DiffFiles(ctx, h.Conn, s.Files)
	return len(differing) == 0, err
}

// WriteFiles returns a step that only writes files, in order.
func WriteFiles(name stepid.Name, hosts []*session.Host, files func(*session.Host) *FileSet) *Step {
	return &Step{
		Name: name, Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) { return files(h).IsUpToDate(ctx, h) },
		Do:   func(ctx context.Context, h *session.Host) error { return host.Sync(ctx, h.Conn, files(h).Files...) },
	}
}

// RemoveFile returns a step that removes one file.
func RemoveFile(name stepid.Name, hosts []*session.Host, path string) *Step {
	return &Step{
		Name: name, Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			return host.CheckCondition(ctx, h.Conn, `[ ! -e "$1" ]`, path)
		},
		Do: func(ctx context.Context, h *session.Host) error {
			return h.Conn.Run(ctx, host.Script(`rm -f "$1"; sync "${1%/*}"`, path))
		},
	}
}

// ThenRun extends a step that writes files with a command that applies them. The optional check command
// verifies that they are applied.
func ThenRun(step *Step, check, apply func(*session.Host) host.Command) *Step {
	filesDone, write := step.Done, step.Do
	step.Done = func(ctx context.Context, h *session.Host) (bool, error) {
		if done, err := filesDone(ctx, h); !done || err != nil || check == nil {
			return done, err
		}
		return host.Succeeds(ctx, h.Conn, check(h))
	}
	step.Do = func(ctx context.Context, h *session.Host) error {
		if err := write(ctx, h); err != nil {
			return err
		}
		return h.Conn.Run(ctx, apply(h))
	}
	return step
}

// HostFileFromImage returns a file of an image that is unpacked while it is uploaded.
func HostFileFromImage(ctx context.Context, blobs image.Blobs, file image.File) host.File {
	return host.File{
		Path: file.Path, Mode: file.Mode, Size: file.Size, SHA256: file.Digest.Hex,
		Open: func() (io.ReadCloser, error) {
			r, w := io.Pipe()
			go func() { w.CloseWithError(file.Unpack(ctx, w, blobs)) }()
			return r, nil
		},
	}
}

// WithJSONInput returns the command with a value, as JSON, on its standard input.
func WithJSONInput[T any](cmd host.Command, value T) (host.Command, error) {
	data, err := json.Marshal(value)
	cmd.Stdin = bytes.NewReader(data)
	return cmd, err
}
