package cluster

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const (
	hostsFile = "/etc/hosts"
	aliasMark = " # yurtadm"
)

func (r *run) addHostAliases(on []*machine) *step {
	aliases := r.shared.HostAliases
	if len(aliases) == 0 && !r.applying {
		on = nil
	}
	wanted := func(ctx context.Context, m *machine) (old, edited string, err error) {
		data, err := host.ReadFile(ctx, m.conn, hostsFile)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return string(data), withAliases(string(data), aliases), err
	}
	return &step{
		Name: "add host aliases", On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			old, edited, err := wanted(ctx, m)
			return old == edited, err
		},
		Do: func(ctx context.Context, m *machine) error {
			_, edited, err := wanted(ctx, m)
			if err != nil {
				return err
			}
			return m.conn.Write(ctx, host.NewFile(hostsFile, 0o644, []byte(edited)))
		},
	}
}

// withAliases replaces our lines of a hosts file, and keeps all others.
func withAliases(hosts string, aliases []string) string {
	var theirs, had, ours strings.Builder
	for line := range strings.Lines(hosts) {
		if line = strings.TrimSuffix(line, "\n"); strings.HasSuffix(line, aliasMark) {
			had.WriteString(line + "\n")
		} else {
			theirs.WriteString(line + "\n")
		}
	}
	for _, alias := range aliases {
		ours.WriteString(alias + aliasMark + "\n")
	}
	if had.String() == ours.String() {
		return hosts
	}
	return theirs.String() + ours.String()
}
