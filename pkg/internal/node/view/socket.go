package view

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// Socket is where pods connect to the API view, the host's read-only proxy for the Kubernetes API.
// They mount its directory, which remains when the socket is replaced.
const Socket = "/run/yurtadm/view/api.sock"

// Listen replaces the socket at path with one that any user may connect to.
func Listen(path string) (net.Listener, error) {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(dir, 0o755), os.Chmod(path, 0o666)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
