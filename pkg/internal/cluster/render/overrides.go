package render

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
)

// ApplicationOverrides returns the spec's variables, file edits and shell commands for the image's applications. The
// commands run on runHost, and ip is its node IP.
func ApplicationOverrides(spec *clusterfile.Cluster, runHost clusterfile.Host, ip netip.Addr) launch.Overrides {
	o := launch.Overrides{
		Env: map[string]string{"HostIP": ip.String()}, Launch: spec.Application.Launch, Commands: spec.Application.Commands,
		AppEnv: map[string]map[string]string{}, AppCommands: map[string][]string{},
	}
	maps.Copy(o.Env, spec.Env)
	maps.Copy(o.Env, runHost.Env)
	edits := slices.Clone(spec.Configs)
	for _, app := range spec.Application.Apps {
		o.AppEnv[app.Name] = app.Env
		if app.Commands != nil {
			o.AppCommands[app.Name] = app.Commands
		}
		edits = append(edits, app.Files...)
	}
	for _, edit := range edits {
		o.Edits = append(o.Edits, launch.Edit{Application: edit.App, Path: edit.Path, Merges: edit.Merges(), Change: edit.Apply})
	}
	return o
}
