package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const unitDir = "/etc/systemd/system/"

// service is a systemd unit from the templates, with the files that it reads. Its program is not
// among them: whoever switches releases restarts it.
type service struct {
	name string
	// settings are read at start, so a change means a restart.
	settings fileSet
	// followed are files whose changes the program notices itself.
	followed fileSet
}

// files returns all the service's files, and the variable by which a process shows that it was
// started from them. With it, a run that died between writing and restarting is noticed.
func (s *service) files(m *machine) (*fileSet, string) {
	unit := unitDir + s.name + ".service"
	// Preflight has seen that both names are DNS names.
	addTemplate(&s.settings, unit, s.name+".service", struct {
		Name, Pool string
		Edge       bool
	}{m.name(), cmp.Or(m.Pool, "none"), m.edge})
	var sums []string
	for _, file := range s.settings.files {
		sums = append(sums, file.SHA256)
	}
	stamp := "YURTADM_SETTINGS=" + host.Sum([]byte(strings.Join(sums, "")))[:16]
	s.settings.text(unit+".d/10-yurtadm.conf", "[Service]", "Environment="+stamp)

	all := &fileSet{files: slices.Concat(s.followed.files, s.settings.files), err: s.settings.err}
	if all.err == nil {
		all.err = s.followed.err
	}
	return all, stamp
}

const runsWithStamp = `running() { grep -qzxF "$2" "/proc/$(systemctl show -p MainPID --value "$1")/environ" 2>/dev/null; }
`

const enableUnit = `systemctl -q enable --no-reload "$1"
sync /etc/systemd/system /etc/systemd/system/multi-user.target.wants
`

// runService is a step that has a service running on its current files, now and after a reboot.
func runService(on []*machine, name string, describe func(*machine, *service)) *step {
	files := func(m *machine) (*fileSet, string) {
		s := &service{name: name}
		if describe != nil {
			describe(m, s)
		}
		return s.files(m)
	}
	return &step{
		Name: "start " + name, On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			set, stamp := files(m)
			if inPlace, err := set.inPlace(ctx, m); !inPlace || err != nil {
				return false, err
			}
			return host.Holds(ctx, m.conn, runsWithStamp+`systemctl -q is-enabled "$1" && running "$1" "$2"`, name, stamp)
		},
		Do: func(ctx context.Context, m *machine) error {
			set, stamp := files(m)
			differing, err := host.Differing(ctx, m.conn, set.files)
			if err != nil {
				return err
			}
			if err := m.conn.Write(ctx, differing...); err != nil {
				return err
			}
			// A process may have been started from a unit that somebody edited.
			if slices.ContainsFunc(differing, func(file host.File) bool { return file.Path == unitDir+name+".service" }) {
				stamp = "none"
			}
			const start = runsWithStamp + enableUnit + `running "$1" "$2" || systemctl restart "$1"`
			return withLog(ctx, m, name, m.conn.Run(ctx, host.Script(start, name, stamp)))
		},
	}
}

// withLog adds the last lines of a unit's log to an error.
func withLog(ctx context.Context, m *machine, unit string, err error) error {
	if err == nil {
		return nil
	}
	log, logErr := host.Output(ctx, m.conn, host.Script(`journalctl -q --no-pager -o cat -n 6 -u "$1" | cut -c1-300`, unit))
	if logErr != nil || len(log) == 0 {
		return err
	}
	return fmt.Errorf("%w\njournalctl -u %s ends with:\n%s", err, unit, strings.TrimSpace(string(log)))
}
