package durable

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

type versioned[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// Save writes a value and its format version to path, as JSON. It changes nothing if the file already matches.
func Save[T any](path string, mode fs.FileMode, version int, value T) error {
	data, err := json.Marshal(versioned[T]{version, value})
	if err == nil {
		_, err = Write(path, mode, append(data, '\n'))
	}
	return err
}

// Load reads what Save wrote. It returns the zero value if the file is missing, and with any error.
func Load[T any](path string, version int) (none T, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	} else if err != nil {
		return none, err
	}
	var saved versioned[T]
	if err := json.Unmarshal(data, &saved); err != nil {
		return none, fmt.Errorf("%s: %w", path, err)
	}
	if saved.Version != version {
		return none, fmt.Errorf("%s has version %d, expected %d", path, saved.Version, version)
	}
	return saved.Value, nil
}
