package ruleset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cni"
)

// hostPorts runs portmap again for the pods that have a hostPort, with the arguments that the container runtime
// saved in the CNI cache. The pods keep running.
type hostPorts struct {
	cacheDir, binDir string
	// restored has the attachments whose rules we added, by cache file.
	restored map[string]attachment
}

// attachment is a file of the CNI cache, which exists until the sandbox's network is torn down.
type attachment struct {
	ContainerID    string `json:"containerId"`
	IfName         string `json:"ifName"`
	CapabilityArgs struct {
		PortMappings []json.RawMessage `json:"portMappings"`
	} `json:"capabilityArgs"`
	Config []byte          `json:"config"`
	Result types100.Result `json:"result"`
}

// netns returns the path of the sandbox's network namespace, or "" if it no longer exists, as after a reboot.
func (a attachment) netns() string {
	for _, link := range a.Result.Interfaces {
		if _, err := os.Stat(link.Sandbox); err == nil {
			return link.Sandbox
		}
	}
	return ""
}

func (h *hostPorts) restore(ctx context.Context) error {
	files, err := filepath.Glob(filepath.Join(h.cacheDir, cni.NetworkName+"-*"))
	for _, file := range files {
		var a attachment
		// A file is unreadable while its sandbox is created or removed, and may be empty after a power failure.
		data, readErr := os.ReadFile(file)
		if readErr != nil || json.Unmarshal(data, &a) != nil || len(a.CapabilityArgs.PortMappings) == 0 || a.netns() == "" {
			continue
		}
		if h.portmap(ctx, "CHECK", a) == nil {
			continue
		}
		if h.restored == nil {
			h.restored = map[string]attachment{}
		}
		h.restored[file] = a
		// DEL removes the rules that are left, which ADD would duplicate.
		err = errors.Join(err, h.portmap(ctx, "DEL", a), h.portmap(ctx, "ADD", a))
	}
	return err
}

// removeStale deletes restored rules once their sandbox is gone. If the runtime was removing the sandbox during
// restore, they would otherwise stay, and take the port from the next pod.
func (h *hostPorts) removeStale(ctx context.Context) error {
	for file, a := range h.restored {
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
			if err := h.portmap(ctx, "DEL", a); err != nil {
				return err
			}
			delete(h.restored, file)
		}
	}
	return nil
}

func (h *hostPorts) portmap(ctx context.Context, command string, a attachment) error {
	plugin, err := cni.PortmapPlugin(a.Config)
	if err != nil {
		return fmt.Errorf("sandbox %.12s: %w", a.ContainerID, err)
	}
	config, err := json.Marshal(map[string]any{
		"cniVersion": a.Result.CNIVersion, "name": cni.NetworkName, "type": plugin, "runtimeConfig": a.CapabilityArgs, "prevResult": &a.Result,
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	args := &invoke.Args{Command: command, ContainerID: a.ContainerID, NetNS: a.netns(), IfName: a.IfName, Path: h.binDir}
	if err := invoke.ExecPluginWithoutResult(ctx, filepath.Join(h.binDir, plugin), config, args, nil); err != nil {
		return fmt.Errorf("portmap %s for sandbox %.12s: %w", command, a.ContainerID, err)
	}
	return nil
}
