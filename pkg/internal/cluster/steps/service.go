package steps

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

// UnitDir is the directory of the units that yurtadm installs.
const UnitDir = "/etc/systemd/system/"

// Service is a systemd unit from the templates, with the files that it reads. The binary is not one of them:
// yurt-switch, which activates a new release, restarts the service when the binary changes.
type Service struct {
	unit templates.UnitName
	// RestartFiles are read at start, so a change requires a restart.
	RestartFiles FileSet
	// NoRestartFiles are files that the program reloads without a restart.
	NoRestartFiles FileSet
}

// files returns all the service's files, and an environment variable with the digest of its settings. A
// process with another digest reveals a run that was interrupted between writing and restarting.
func (s *Service) files(h *session.Host) (*FileSet, string) {
	unit := UnitDir + string(s.unit)
	// Preflight has verified that both names are DNS names.
	s.RestartFiles.AddTemplate(unit, templates.Unit{File: s.unit, Name: h.Name(), Pool: yurthubPoolName(h.Pool), Edge: h.Desired.Edge})
	var sums []string
	for _, file := range s.RestartFiles.Files {
		sums = append(sums, file.SHA256)
	}
	digestVar := "YURTADM_SETTINGS=" + host.Sum([]byte(strings.Join(sums, "")))[:16]
	s.RestartFiles.AddTemplate(unit+".d/10-yurtadm.conf", templates.Environment{Variable: digestVar})

	all := &FileSet{Files: slices.Concat(s.NoRestartFiles.Files, s.RestartFiles.Files), err: s.RestartFiles.err}
	if all.err == nil {
		all.err = s.NoRestartFiles.err
	}
	return all, digestVar
}

// runningWithDigestScript defines "running UNIT VARIABLE", which checks that the unit's process has that digest
// variable. It treats an unreadable process environment as "not running", because the process may exit at any time.
const runningWithDigestScript = `running() {
	pid=$(systemctl show -p MainPID --value "$1") || exit 2
	grep -qszxF "$2" "/proc/$pid/environ" || return $(($? == 2 ? 1 : $?))
}
`

// EnableUnitScript enables the unit in the script's first argument. It avoids daemon-reload, which is slow and is
// not needed for a unit that systemd has not loaded before.
const EnableUnitScript = `systemctl -q enable --no-reload "$1"
sync /etc/systemd/system /etc/systemd/system/multi-user.target.wants
[ "$(systemctl show -p NeedDaemonReload --value "$1")" = no ] || systemctl daemon-reload
`

// startUnitScript takes a unit, its digest variable, and whether to force a restart. NeedDaemonReload compares
// modification times, so it misses a change after the clock was set back; the digest does not.
const startUnitScript = runningWithDigestScript + EnableUnitScript + `systemctl show -p Environment --value "$1" | grep -qF "$2" || systemctl daemon-reload
if [ "$3" = true ] || ! running "$1" "$2"; then systemctl restart "$1"; fi`

// RunService returns a step that ensures that a service is enabled, and is running with its current files.
func RunService(id stepid.ID, hosts []*session.Host, unit templates.UnitName, configure func(*session.Host, *Service)) *Step {
	name := strings.TrimSuffix(string(unit), ".service")
	files := func(h *session.Host) (*FileSet, string) {
		s := &Service{unit: unit}
		if configure != nil {
			configure(h, s)
		}
		return s.files(h)
	}
	return &Step{
		Name: id.Named("start " + name), Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			set, digestVar := files(h)
			if upToDate, err := set.IsUpToDate(ctx, h); !upToDate || err != nil {
				return false, err
			}
			return host.CheckCondition(ctx, h.Conn, runningWithDigestScript+`running "$1" "$2" && systemctl -q is-enabled "$1"`, name, digestVar)
		},
		Do: func(ctx context.Context, h *session.Host) error {
			set, digestVar := files(h)
			differing, err := host.DiffFiles(ctx, h.Conn, set.Files)
			if err != nil {
				return err
			}
			if err := h.Conn.Write(ctx, differing...); err != nil {
				return err
			}
			// A process may have been started from a manually edited unit.
			edited := slices.ContainsFunc(differing, func(file host.File) bool { return file.Path == UnitDir+string(unit) })
			return WithUnitLog(ctx, h, name, h.Conn.Run(ctx, host.Script(startUnitScript, name, digestVar, strconv.FormatBool(edited))))
		},
	}
}
