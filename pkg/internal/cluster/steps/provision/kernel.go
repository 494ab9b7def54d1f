package provision

import (
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

const (
	modulesFile = "/etc/modules-load.d/yurtadm.conf"
	sysctlFile  = "/etc/sysctl.d/99-yurtadm.conf"
)

// forEachSysctlScript calls the shell function "setting" for each line of a sysctl.d file. The arguments are the path
// under /proc/sys, the value, and a dash if a failure to set that value is ignored.
const forEachSysctlScript = `
while IFS='=' read -r key value; do
	name=${key#-}
	setting "/proc/sys/$name" "$value" "${key%"$name"}"
done <"$1"`

func (b Builder) configureKernel(hosts []*session.Host) *steps.Step {
	files := func(h *session.Host) *steps.FileSet {
		var set steps.FileSet
		set.AddTemplate(modulesFile, templates.KernelModules{})
		set.AddTemplate(sysctlFile, templates.Sysctl{ConntrackMax: 32768 * max(8, h.Observed.Facts.CPUs)})
		return &set
	}
	const check = `setting() { [ -n "$3" ] || [ "$(cat "$1")" = "$2" ]; }` + forEachSysctlScript
	// Preflight has verified that a module which does not load is built in.
	// $1 is the sysctl file, and $2 the list of modules.
	const load = `while read -r module; do modprobe -q "$module" 2>/dev/null || true; done <"$2"
setting() { [ "$(cat "$1")" = "$2" ] || echo "$2" >"$1" || [ -n "$3" ]; }` + forEachSysctlScript
	return steps.ThenRun(steps.WriteFiles(stepid.ConfigureKernel.Named("configure kernel modules and sysctls"), hosts, files),
		func(*session.Host) host.Command { return host.Script(check, sysctlFile) },
		func(*session.Host) host.Command { return host.Script(load, sysctlFile, modulesFile) })
}
