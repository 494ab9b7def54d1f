package render

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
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
		o.Files = append(o.Files, launch.FileOverride{Application: edit.App, Path: edit.Path, Merges: edit.Merges(), Change: edit.Apply})
	}
	return o
}

// applicationOverridesOf returns the ApplicationOverrides for a record's first control plane.
func applicationOverridesOf(record *state.Record) launch.Overrides {
	first := cmp.Or(lists.Find(record.Spec.Hosts, func(h *clusterfile.Host) bool { return h.ControlPlane }), &clusterfile.Host{})
	return ApplicationOverrides(record.Spec, *first, cmp.Or(record.HostEntry(first.Address), &state.HostEntry{}).IP)
}

// PoolCharts returns an image's per-pool applications, with a record's variables and file edits.
func PoolCharts(ctx context.Context, record *state.Record, img *image.Image, blobs image.Blobs) ([]*launch.PoolChart, error) {
	return launch.PoolCharts(ctx, img, blobs, applicationOverridesOf(record))
}

// PoolApplicationNames returns the names of those applications.
func PoolApplicationNames(record *state.Record, img *image.Image) []string {
	return lists.Map(applicationOverridesOf(record).PoolApplications(img), func(app image.Application) string { return app.Name })
}
