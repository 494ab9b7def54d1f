package clock

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// SavedFile has the earliest time that it can be at the next boot.
const SavedFile = nodeconfig.StateDir + "/clock.json"

const savedVersion = 1

type savedTime struct {
	Version  int       `json:"version"`
	Earliest time.Time `json:"earliest"`
}

// load returns the zero time if there is no file.
func load(file string) (time.Time, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, err
	}
	var saved savedTime
	if err := json.Unmarshal(data, &saved); err != nil {
		return time.Time{}, fmt.Errorf("%s: %w", file, err)
	}
	if saved.Version != savedVersion {
		return time.Time{}, fmt.Errorf("%s has version %d, expected %d", file, saved.Version, savedVersion)
	}
	return saved.Earliest, nil
}

func save(file string, earliest time.Time) error {
	return durable.WriteJSON(file, savedTime{Version: savedVersion, Earliest: earliest.UTC()})
}
