// Package wipe removes from a host what yurtadm installed there, and nothing else.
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
	//go:embed paths.sh
	pathsScript string
	//go:embed save_state.sh
	saveStateScript string
	//go:embed helpers.sh
	helpersScript string
	//go:embed steps.sh
	stepsScript string
)

// SaveHostState saves a host's state so that a reset can restore it, and marks the host as managed by yurtadm. Call
// it before any other change. On a host that is already managed, it does nothing.
func SaveHostState(ctx context.Context, h host.Host) error {
	if err := h.Run(ctx, host.Script(pathsScript+saveStateScript)); err != nil {
		return fmt.Errorf("save the host state for a later reset: %w", err)
	}
	return nil
}

// Step is one step of a reset. It can be interrupted and repeated.
type Step struct {
	Name stepid.Name
	// function names the shell function in steps.sh that does the step. A second function, with the suffix
	// "_remaining", lists what is left to do.
	function string
}

// removeDataFunction is the function in steps.sh that removes data. It takes etcd's data directories as its arguments.
const removeDataFunction = "remove_data"

// Steps returns the steps, in order. A step may run only when all earlier ones are done. On a host that is not
// managed by yurtadm, only the last one can have work to do.
func Steps() []Step {
	return []Step{
		{stepid.StopServices.Named("stop services"), "stop_services"},
		{stepid.StopPods.Named("stop pods"), "stop_pods"},
		{stepid.UnmountVolumes.Named("unmount volumes"), "unmount_volumes"},
		{stepid.RemovePodNetwork.Named("remove network interfaces and rules"), "remove_network"},
		{stepid.CloseFirewallPorts.Named("close firewall ports"), "close_ports"},
		{stepid.RestoreKernelSettings.Named("restore kernel settings"), "restore_sysctls"},
		{stepid.RemovePrograms.Named("remove programs and configuration"), "remove_files"},
		{stepid.RemoveData.Named("remove data"), removeDataFunction},
		{stepid.RemoveHostState.Named("remove saved host state"), "remove_host_state"},
	}
}

// ListRemaining lists what the step would remove or restore. It changes nothing.
func (p Step) ListRemaining(ctx context.Context, h host.Host) ([]string, error) {
	out, err := p.run(ctx, h, p.function+"_remaining")
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), err
}

// Done reports whether nothing is left. It changes nothing.
func (p Step) Done(ctx context.Context, h host.Host) (bool, error) {
	remaining, err := p.ListRemaining(ctx, h)
	return err == nil && len(remaining) == 0, err
}

// Do runs the step, and fails unless it is done afterwards.
func (p Step) Do(ctx context.Context, h host.Host) error {
	if _, err := p.run(ctx, h, p.function); err != nil {
		return err
	}
	remaining, err := p.ListRemaining(ctx, h)
	if err != nil || len(remaining) == 0 {
		return err
	}
	const shown = 5
	if len(remaining) > shown {
		remaining = append(remaining[:shown], fmt.Sprintf("and %d more", len(remaining)-shown))
	}
	return fmt.Errorf("cleanup is incomplete, still present: %s\nstop the processes that use them, or reboot the host, and reset it again", strings.Join(remaining, ", "))
}

func (p Step) run(ctx context.Context, h host.Host, function string) ([]byte, error) {
	inputs, err := readScriptInputs(ctx, h)
	if err != nil {
		return nil, err
	}
	var args []string
	if p.function == removeDataFunction {
		if args, err = etcdDataDirs(ctx, h, inputs); err != nil {
			return nil, err
		}
	}
	return inputs.call(ctx, h, function, args...)
}

// scriptInputs are what the scripts need from files that a shell cannot parse.
type scriptInputs struct {
	// criSocket is the socket of the host's own container runtime, if it has one.
	criSocket string
	// releasePaths are the paths of the programs and settings of every release on the host.
	releasePaths []string
	// installRecord lists etcd's data directories.
	installRecord installRecord
}

// call runs a function of steps.sh.
func (i scriptInputs) call(ctx context.Context, h host.Host, function string, args ...string) ([]byte, error) {
	args = append([]string{function, i.criSocket, strings.Join(i.releasePaths, "\n")}, args...)
	return host.Output(ctx, h, host.Script(host.FirewalldFunctions+pathsScript+helpersScript+stepsScript, args...))
}

// readScriptInputs accepts unknown fields in the settings file and invalid release manifests, since a host with other
// versions of these files must still be reset.
func readScriptInputs(ctx context.Context, h host.Host) (scriptInputs, error) {
	const script = `[ ! -e "$1" ] || tr -d '\0' <"$1"
printf '\0'
[ ! -e "$2" ] || tr '\0' '?' <"$2"
for manifest in "$3"/releases/*/"$4"; do [ ! -e "$manifest" ] || { printf '\0'; cat "$manifest"; }; done`
	out, err := host.Output(ctx, h, host.Script(script, nodeconfig.SettingsFile, installedFile, release.Dir, release.ManifestFile))
	if err != nil {
		return scriptInputs{}, err
	}
	settings, rest, _ := bytes.Cut(out, []byte{0})
	files := bytes.Split(rest, []byte{0})
	record, err := parseInstallRecord(files[0])
	if err != nil {
		return scriptInputs{}, err
	}
	var config struct {
		CRISocket string `json:"criSocket"`
	}
	if err := yaml.Unmarshal(settings, &config); err != nil {
		return scriptInputs{}, fmt.Errorf("%s cannot be parsed, so it is unknown whether yurtadm installed the container runtime: %w\nrepair it, or remove it", nodeconfig.SettingsFile, err)
	}
	var paths []string
	for _, manifest := range files[1:] {
		var listed struct{ Files, Settings []struct{ Path string } }
		// An invalid manifest is ignored, because the usual directories are also searched for symlinks.
		_ = json.Unmarshal(manifest, &listed)
		for _, file := range slices.Concat(listed.Files, listed.Settings) {
			if path.IsAbs(file.Path) {
				paths = append(paths, path.Clean(file.Path))
			}
		}
	}
	slices.Sort(paths)
	return scriptInputs{criSocket: config.CRISocket, releasePaths: slices.Compact(paths), installRecord: record}, nil
}
