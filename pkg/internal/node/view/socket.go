package view

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// Socket is where the view is offered to pods. They mount its folder, which outlasts the socket.
const Socket = "/run/yurtadm/view/api.sock"

// Listen replaces the socket at path with one that any user may dial.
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
