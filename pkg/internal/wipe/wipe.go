// Package wipe takes from a host what yurtadm put there, and nothing else.
package wipe

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

var (
	//go:embed places.sh
	placesScript string
	//go:embed remember.sh
	rememberScript string
	//go:embed tools.sh
	toolsScript string
	//go:embed parts.sh
	partsScript string
)

// Remember notes what a host has, so that it can be given back so, and marks the host as ours. It must
// come before any other change. On a host that has been changed, it does nothing.
func Remember(ctx context.Context, h host.Host) error {
	if err := h.Run(ctx, host.Script(placesScript+rememberScript)); err != nil {
		return fmt.Errorf("note the host's state for a later reset: %w", err)
	}
	return nil
}

// Part is one step of a reset. It can be cut off and repeated.
type Part struct {
	Name stepid.Name
	// function is the action in parts.sh. With "_left" added, it is the check.
	function string
}

// dataPart takes etcd's data directories as its arguments.
const dataPart = "data"

// Parts returns the steps, in order. None may run unless all before it are done. On a host that is not
// marked as ours, only the last can have anything to do.
func Parts() []Part {
	return []Part{
		{stepid.StopServices.Named("stop services"), "services"},
		{stepid.StopPods.Named("stop pods"), "pods"},
		{stepid.UnmountVolumes.Named("unmount volumes"), "volumes"},
		{stepid.RemovePodNetwork.Named("remove network interfaces and rules"), "network"},
		{stepid.CloseFirewallPorts.Named("close firewall ports"), "openings"},
		{stepid.RestoreKernelSettings.Named("restore kernel settings"), "kernel"},
		{stepid.RemovePrograms.Named("remove programs and configuration"), "files"},
		{stepid.RemoveData.Named("remove data"), dataPart},
		{stepid.RemoveHostState.Named("remove saved host state"), "claim"},
	}
}

// Left lists what the part would remove or restore. It changes nothing.
func (p Part) Left(ctx context.Context, h host.Host) ([]string, error) {
	out, err := p.run(ctx, h, p.function+"_left")
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), err
}

// Done reports whether nothing is left. It changes nothing.
func (p Part) Done(ctx context.Context, h host.Host) (bool, error) {
	left, err := p.Left(ctx, h)
	return err == nil && len(left) == 0, err
}

// Do carries the part out, and fails unless it is done afterwards.
func (p Part) Do(ctx context.Context, h host.Host) error {
	if _, err := p.run(ctx, h, p.function); err != nil {
		return err
	}
	left, err := p.Left(ctx, h)
	if err != nil || len(left) == 0 {
		return err
	}
	const shown = 5
	if len(left) > shown {
		left = append(left[:shown], fmt.Sprintf("and %d more", len(left)-shown))
	}
	return fmt.Errorf("still there: %s\nstop whatever uses that, or reboot the host, and reset it again", strings.Join(left, ", "))
}

func (p Part) run(ctx context.Context, h host.Host, function string) ([]byte, error) {
	found, err := survey(ctx, h)
	if err != nil {
		return nil, err
	}
	var args []string
	if p.function == dataPart {
		if args, err = etcdDataDirs(ctx, h, found); err != nil {
			return nil, err
		}
	}
	return found.call(ctx, h, function, args...)
}

// inventory is what the scripts need from files that a shell cannot read.
type inventory struct {
	// criSocket is that of the host's own runtime, if it has one.
	criSocket    string
	releasePaths []string
	installed    installed
}

// call runs a function of parts.sh.
func (i inventory) call(ctx context.Context, h host.Host, function string, args ...string) ([]byte, error) {
	args = append([]string{function, i.criSocket, strings.Join(i.releasePaths, "\n")}, args...)
	return host.Output(ctx, h, host.Script(host.FirewalldFunctions+placesScript+toolsScript+partsScript, args...))
}

// survey is lenient with the settings and the releases, since a host with other versions of these
// files must still be reset.
func survey(ctx context.Context, h host.Host) (inventory, error) {
	const script = `[ ! -e "$1" ] || tr -d '\0' <"$1"
printf '\0'
[ ! -e "$2" ] || tr '\0' '?' <"$2"
for manifest in "$3"/releases/*/"$4"; do [ ! -e "$manifest" ] || { printf '\0'; cat "$manifest"; }; done`
	out, err := host.Output(ctx, h, host.Script(script, nodeconfig.File, installedFile, release.Dir, release.Manifest))
	if err != nil {
		return inventory{}, err
	}
	settings, rest, _ := bytes.Cut(out, []byte{0})
	files := bytes.Split(rest, []byte{0})
	record, err := parseInstalled(files[0])
	if err != nil {
		return inventory{}, err
	}
	var config struct {
		CRISocket string `json:"criSocket"`
	}
	if err := yaml.Unmarshal(settings, &config); err != nil {
		return inventory{}, fmt.Errorf("%s says whose the container runtime is, and cannot be read: %w\nmend it, or remove it", nodeconfig.File, err)
	}
	var paths []string
	for _, manifest := range files[1:] {
		var listed struct{ Files, Settings []struct{ Path string } }
		// The usual folders are searched for links as well.
		_ = json.Unmarshal(manifest, &listed)
		for _, file := range slices.Concat(listed.Files, listed.Settings) {
			if path.IsAbs(file.Path) {
				paths = append(paths, path.Clean(file.Path))
			}
		}
	}
	slices.Sort(paths)
	return inventory{criSocket: config.CRISocket, releasePaths: slices.Compact(paths), installed: record}, nil
}
