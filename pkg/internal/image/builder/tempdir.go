package builder

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/yurtadm/yurtadm/pkg/internal/tempfile"
)

// tempDir is a temporary directory that is deleted when it is closed.
type tempDir struct {
	buildContext
	dir *tempfile.Name
}

func newTempDir() (*tempDir, error) {
	dir, err := tempfile.NewDir("yurtadm-build")
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir.Path)
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return &tempDir{buildContext{root: root}, dir}, nil
}

func (s *tempDir) Close() error { return errors.Join(s.root.Close(), s.dir.Close()) }

func (s *tempDir) create(name string, mode fs.FileMode, write func(io.Writer) error) (err error) {
	defer func() { err = tempfile.ExplainDiskFull(err) }()
	if err := s.root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := s.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode&0o100|0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}
