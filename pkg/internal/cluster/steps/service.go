package steps

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

// UnitDir holds the units that yurtadm installs.
const UnitDir = "/etc/systemd/system/"

// Service is a systemd unit from the templates, with the files that it reads. Its program is not
// among them: whoever switches releases restarts it.
type Service struct {
	unit templates.UnitName
	// Settings are read at start, so a change means a restart.
	Settings FileSet
	// Followed are files whose changes the program notices itself.
	Followed FileSet
}

// files returns all the service's files, and the variable by which a process shows that it was
// started from them. With it, a run that died between writing and restarting is noticed.
func (s *Service) files(h *session.Host) (*FileSet, string) {
	unit := UnitDir + string(s.unit)
	// Preflight has seen that both names are DNS names.
	s.Settings.AddTemplate(unit, templates.Unit{File: s.unit, Name: h.Name(), Pool: cmp.Or(h.Pool, "none"), Edge: h.Want.Edge})
	var sums []string
	for _, file := range s.Settings.Files {
		sums = append(sums, file.SHA256)
	}
	stamp := "YURTADM_SETTINGS=" + host.Sum([]byte(strings.Join(sums, "")))[:16]
	s.Settings.AddTemplate(unit+".d/10-yurtadm.conf", templates.Environment{Variable: stamp})

	all := &FileSet{Files: slices.Concat(s.Followed.Files, s.Settings.Files), err: s.Settings.err}
	if all.err == nil {
		all.err = s.Followed.err
	}
	return all, stamp
}

// runsWithStamp takes an environment that cannot be read for a "no", as the process may end at any moment.
const runsWithStamp = `running() {
	pid=$(systemctl show -p MainPID --value "$1") || exit 2
	grep -qszxF "$2" "/proc/$pid/environ" || return $(($? == 2 ? 1 : $?))
}
`

// EnableUnit begins a script whose first argument is a unit to start at each boot. A reload is slow,
// and a unit that systemd has not read before needs none.
const EnableUnit = `systemctl -q enable --no-reload "$1"
sync /etc/systemd/system /etc/systemd/system/multi-user.target.wants
[ "$(systemctl show -p NeedDaemonReload --value "$1")" = no ] || systemctl daemon-reload
`

// startUnit takes a unit, its stamp, and whether to restart it in any case. NeedDaemonReload goes by
// the files' times, so it misses a change after the clock was set back; the stamp does not.
const startUnit = runsWithStamp + EnableUnit + `systemctl show -p Environment --value "$1" | grep -qF "$2" || systemctl daemon-reload
if [ "$3" = true ] || ! running "$1" "$2"; then systemctl restart "$1"; fi`

// RunService is a step that has a service running on its current files, now and after a reboot.
func RunService(id stepid.ID, on []*session.Host, unit templates.UnitName, describe func(*session.Host, *Service)) *Step {
	name := strings.TrimSuffix(string(unit), ".service")
	files := func(h *session.Host) (*FileSet, string) {
		s := &Service{unit: unit}
		if describe != nil {
			describe(h, s)
		}
		return s.files(h)
	}
	return &Step{
		Name: id.Named("start " + name), On: on,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			set, stamp := files(h)
			if inPlace, err := set.InPlace(ctx, h); !inPlace || err != nil {
				return false, err
			}
			return host.Holds(ctx, h.Conn, runsWithStamp+`running "$1" "$2" && systemctl -q is-enabled "$1"`, name, stamp)
		},
		Do: func(ctx context.Context, h *session.Host) error {
			set, stamp := files(h)
			differing, err := host.Differing(ctx, h.Conn, set.Files)
			if err != nil {
				return err
			}
			if err := h.Conn.Write(ctx, differing...); err != nil {
				return err
			}
			// A process may have been started from a unit that somebody edited.
			edited := slices.ContainsFunc(differing, func(file host.File) bool { return file.Path == UnitDir+string(unit) })
			return WithLog(ctx, h, name, h.Conn.Run(ctx, host.Script(startUnit, name, stamp, strconv.FormatBool(edited))))
		},
	}
}
