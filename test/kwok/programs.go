//go:build linux

package kwok

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// programs holds the paths of what a cluster runs.
type programs struct {
	etcd, kwok string
	// These are the directories of the Kubernetes binaries, and of yurtadm and the daemon controller.
	kubernetes, yurtadm string
}

// buildPrograms builds the programs that are not cached yet. withAddon includes yurtadm and the daemon controller.
// It must run inside the Git repository.
func buildPrograms(ctx context.Context, withAddon bool) (programs, error) {
	var root string
	var failed error
	run := func(name string, args ...string) string {
		if failed != nil {
			return ""
		}
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Dir, cmd.Stderr = root, os.Stderr
		out, err := cmd.Output()
		if err != nil {
			failed = fmt.Errorf("%s: %w", cmd, err)
		}
		return strings.TrimSpace(string(out))
	}
	root = filepath.Dir(run("go", "env", "GOMOD"))
	p := programs{
		etcd:       filepath.Join(run("scripts/build-upstream.sh", "etcd-3.6"), "etcd"),
		kubernetes: run("scripts/build-upstream.sh", "kubernetes-1.36"),
		kwok:       run("scripts/tool.sh", "kwok"),
		yurtadm:    filepath.Join(root, "bin", "kwok"),
	}
	if withAddon {
		run("go", "build", "-ldflags=-s -w", "-o", p.yurtadm+"/", "./cmd/yurtadm", "./cmd/"+Controller)
	}
	return p, failed
}
