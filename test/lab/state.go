//go:build linux

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const stateVersion = 1

type stateFile[T any] struct {
	Version int `json:"version"`
	State   T   `json:"state"`
}

func writeState[T any](path string, state T) error {
	data, err := json.Marshal(stateFile[T]{stateVersion, state})
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600)
}

func readState[T any](path string) (T, error) {
	var s stateFile[T]
	data, err := os.ReadFile(path)
	if err != nil {
		return s.State, err
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return s.State, fmt.Errorf("%s: %w", path, err)
	}
	if s.Version != stateVersion {
		return s.State, fmt.Errorf("%s has version %d: remove the lab with the program that created it", path, s.Version)
	}
	return s.State, nil
}

// withLock runs action under a lock on dir, which the kernel releases if the process exits.
func withLock(dir string, action func() error) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX)
		if err == nil {
			return action()
		}
		if !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("lock %s: %w", dir, err)
		}
	}
}
