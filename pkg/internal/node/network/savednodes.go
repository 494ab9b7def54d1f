package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

// savedVersion is the format version of the saved node list.
const savedVersion = 1

// savedNodes lets the pod network start after a reboot while the API server is unreachable.
type savedNodes struct {
	Version int   `json:"version"`
	Nodes   Nodes `json:"nodes"`
}

func savedPath(dir string) string { return filepath.Join(dir, "nodes.json") }

// loadNodes returns no nodes if none were saved.
func loadNodes(dir string) (Nodes, error) {
	data, err := os.ReadFile(savedPath(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return Nodes{}, nil
	} else if err != nil {
		return nil, err
	}
	var saved savedNodes
	if err := json.Unmarshal(data, &saved); err != nil {
		return nil, fmt.Errorf("%s: %w", savedPath(dir), err)
	}
	if saved.Version != savedVersion {
		return nil, fmt.Errorf("%s has version %d, expected %d", savedPath(dir), saved.Version, savedVersion)
	}
	return saved.Nodes, nil
}

func saveNodes(dir string, nodes Nodes) error {
	return durable.WriteJSON(savedPath(dir), savedNodes{Version: savedVersion, Nodes: nodes})
}
