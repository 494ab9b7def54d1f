package nodetest

import (
	"errors"
	"os"
	"time"
)

// CorruptFile changes the first four bytes of a file, and keeps its size and modification time.
func CorruptFile(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for i := range data[:min(4, len(data))] {
		data[i] ^= 0xff
	}
	return errors.Join(os.WriteFile(path, data, 0), os.Chtimes(path, time.Time{}, info.ModTime()))
}
