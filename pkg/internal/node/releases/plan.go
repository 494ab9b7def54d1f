package releases

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const (
	binDir     = "/usr/local/bin/"
	containerd = "containerd"
	kubelet    = "kubelet"
)

// unit is a systemd service that runs the release's program of the same name.
type unit struct {
	name string
	// configPaths are the other files and directories that it reads when it starts.
	configPaths []string
	// healthURL is the URL of a health check that also works while the host is offline, or "".
	healthURL string
}

// units returns the units in dependency order.
func units() []unit {
	local := func(port int, path string) string { return fmt.Sprintf("http://127.0.0.1:%d%s", port, path) }
	return []unit{
		{name: "yurt-node", healthURL: local(nodeconfig.MirrorPort, "/v2/")},
		{name: containerd, configPaths: []string{"/etc/containerd"}},
		{name: "yurthub", healthURL: local(nodeconfig.YurthubHealthPort, "/v1/healthz")},
		{name: kubelet, configPaths: []string{nodeconfig.KubeletConfigFile, nodeconfig.KubeletDropIns}, healthURL: local(10248, "/healthz")},
		{name: "konnectivity-agent"},
		{name: "konnectivity-server"},
	}
}

func (u unit) readsFile(file string) bool {
	return file == binDir+u.name || slices.ContainsFunc(u.configPaths, func(setting string) bool { return strings.HasPrefix(file+"/", setting+"/") })
}

// runtimeTool is a program that containerd starts for each container, and a flag that makes it exit immediately.
type runtimeTool struct{ path, flag string }

// plan lists the actions to switch between two releases, in either direction.
type plan struct {
	// The units to restart, and those whose health is checked afterwards.
	restart, healthCheck []unit
	// The changed programs that are run once before the switch, to check that they can start.
	programsToTestRun []runtimeTool
}

// plan compares the last release that passed its trial with the one on trial.
func (s Switcher) plan(ctx context.Context, releaseIDs linkTargets) (p plan, err error) {
	externalRuntime, err := s.hasExternalRuntime()
	if err != nil {
		return p, err
	}
	// An unreadable manifest counts as empty, so all files of the other release count as changed.
	good, _ := s.readManifest(releaseIDs.lastGood)
	trial, _ := s.readManifest(releaseIDs.trial)
	from, to := filesByPath(good), filesByPath(trial)
	changed := slices.Concat(slices.Collect(maps.Keys(from)), slices.Collect(maps.Keys(to)))
	changed = slices.DeleteFunc(changed, func(file string) bool {
		return from[file] == to[file] || externalRuntime && release.IsContainerRuntimeFile(file)
	})

	for _, t := range []runtimeTool{{binDir + "runc", "--version"}, {binDir + "containerd-shim-runc-v2", "-v"}} {
		if _, included := to[t.path]; included && slices.Contains(changed, t.path) {
			p.programsToTestRun = append(p.programsToTestRun, t)
		}
	}
	for _, u := range units() {
		restart := slices.ContainsFunc(changed, u.readsFile)
		// The kubelet's health also verifies the restarted units that it depends on. Other units that
		// are not restarted are not checked: they may have been unhealthy before the switch.
		verifiesOthers := u.name == kubelet && len(p.restart) > 0
		if !restart && !verifiesOthers || u.name == containerd && externalRuntime {
			continue
		}
		status, err := s.Host.Status(ctx, u.name)
		if err != nil {
			return p, err
		}
		if !status.Enabled {
			continue
		}
		p.healthCheck = append(p.healthCheck, u)
		if restart {
			p.restart = append(p.restart, u)
		}
	}
	return p, nil
}
