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
	Name string
	// function is the action in parts.sh. With "_left" added, it is the check.
	function string
}

// Parts returns the steps, in order. None may run unless all before it are done. On a host that is not
// marked as ours, only the last can have anything to do.
func Parts() []Part {
	return []Part{
		{"stop services", "services"},
		{"stop pods", "pods"},
		{"unmount volumes", "volumes"},
		{"remove links and firewall rules", "network"},
		{"close the firewall", "openings"},
		{"restore kernel settings", "kernel"},
		{"remove programs and settings", "files"},
		{"remove data", "data"},
		{"release the host", "claim"},
	}
}

// Left lists what the part would remove or restore. It changes nothing.
func (p Part) Left(ctx context.Context, h host.Host) ([]string, error) {
	out, err := run(ctx, h, p.function+"_left")
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), err
}

// Done reports whether nothing is left. It changes nothing.
func (p Part) Done(ctx context.Context, h host.Host) (bool, error) {
	left, err := p.Left(ctx, h)
	return err == nil && len(left) == 0, err
}

// Do carries the part out, and fails unless it is done afterwards.
func (p Part) Do(ctx context.Context, h host.Host) error {
	if _, err := run(ctx, h, p.function); err != nil {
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

func run(ctx context.Context, h host.Host, function string) ([]byte, error) {
	args, err := survey(ctx, h)
	if err != nil {
		return nil, err
	}
	return host.Output(ctx, h, host.Script(placesScript+toolsScript+partsScript, append([]string{function}, args...)...))
}

// survey reads what a shell cannot: the socket of the host's own runtime, and the releases' paths. It
// is lenient, since a host with other versions of these files must still be reset.
func survey(ctx context.Context, h host.Host) ([]string, error) {
	const script = `[ ! -e "$1" ] || cat "$1"
for manifest in "$2"/releases/*/"$3"; do [ ! -e "$manifest" ] || { printf '\0'; cat "$manifest"; }; done`
	out, err := host.Output(ctx, h, host.Script(script, nodeconfig.File, release.Dir, release.Manifest))
	if err != nil {
		return nil, err
	}
	files := bytes.Split(out, []byte{0})
	var config struct {
		CRISocket string `json:"criSocket"`
	}
	if err := yaml.Unmarshal(files[0], &config); err != nil {
		return nil, fmt.Errorf("%s says whose the container runtime is, and cannot be read: %w\nmend it, or remove it", nodeconfig.File, err)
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
	return append([]string{config.CRISocket}, slices.Compact(paths)...), nil
}
