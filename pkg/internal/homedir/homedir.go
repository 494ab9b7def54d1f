// Package homedir expands the ~ at the start of a path.
package homedir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Expand puts the user's home folder in place of a leading ~. Other paths, ~user too, stay as they
// are. So does the path when there is an error.
func Expand(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(path, "~/") && !strings.HasPrefix(path, `~\`) {
		return path, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return path, fmt.Errorf("cannot expand %q: %w", path, err)
	}
	return filepath.Join(home, path[1:]), nil
}
