package builder

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
)

// scratch is a temporary folder that goes away when it is closed.
type scratch struct{ folder }

func newScratch() (*scratch, error) {
	dir, err := os.MkdirTemp("", "yurtadm-build-")
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	return &scratch{folder{root: root}}, err
}

func (s *scratch) Close() error { return errors.Join(s.root.Close(), os.RemoveAll(s.root.Name())) }

func (s *scratch) create(name string, mode fs.FileMode, write func(io.Writer) error) error {
	if err := s.root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := s.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode&0o100|0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}
