package imageproxy

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

// HistoryFile is where a host keeps its History.
const HistoryFile = "/var/lib/yurtadm/pod-images.json"

const historyFormat = 1

// History records the image that each pod last got for a name. The runtime's containers are not enough, because the
// kubelet removes a pod's init containers at a reboot.
type History struct {
	File string
	// PodsDir is the kubelet's directory with an entry for each pod's UID.
	PodsDir string

	mu sync.Mutex
}

type historyContent struct {
	Format int `json:"format"`
	// Pods has image IDs by pod UID and image name. An empty ID means that the registry refused the last pull.
	Pods map[string]map[string]string `json:"pods"`
}

// historyName undoes the default tag, which the kubelet adds for a pull but not for a container.
func historyName(image cri.PodImage) string { return strings.TrimSuffix(image.Name, ":latest") }

func (c historyContent) put(image cri.PodImage, id string) {
	if c.Pods[image.PodUID] == nil {
		c.Pods[image.PodUID] = map[string]string{}
	}
	c.Pods[image.PodUID][historyName(image)] = id
}

func (h *History) get(image cri.PodImage) string {
	return h.read().Pods[image.PodUID][historyName(image)]
}

func (h *History) set(image cri.PodImage, id string) error {
	return h.update(func(c historyContent) { c.put(image, id) })
}

func (h *History) addMissing(images map[cri.PodImage]string) error {
	return h.update(func(c historyContent) {
		for image, id := range images {
			if _, known := c.Pods[image.PodUID][historyName(image)]; !known {
				c.put(image, id)
			}
		}
	})
}

// read treats an unreadable file as empty, which at worst leaves a pod waiting for its registry.
func (h *History) read() historyContent {
	var c historyContent
	data, err := os.ReadFile(h.File)
	if err != nil || json.Unmarshal(data, &c) != nil || c.Format != historyFormat || c.Pods == nil {
		return historyContent{Format: historyFormat, Pods: map[string]map[string]string{}}
	}
	return c
}

// update also drops the pods that the kubelet has removed. It writes only if the content has changed.
func (h *History) update(change func(historyContent)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.read()
	change(c)
	// PodsDir may be on a disk that is not mounted yet.
	if _, err := os.Stat(h.PodsDir); err != nil {
		return nil
	}
	maps.DeleteFunc(c.Pods, func(uid string, _ map[string]string) bool {
		_, err := os.Stat(filepath.Join(h.PodsDir, uid))
		return uid == "" || errors.Is(err, fs.ErrNotExist)
	})
	data, err := json.Marshal(c)
	if err == nil {
		_, err = durable.Write(h.File, 0o600, data)
	}
	return err
}
