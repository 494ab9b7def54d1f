package provision

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

const (
	hostsFile = "/etc/hosts"
	aliasMark = " # yurtadm"
)

func (b Builder) addHostAliases(on []*session.Host) *steps.Step {
	aliases := b.Desired.Shared.HostAliases
	if len(aliases) == 0 {
		on = lists.Filter(on, func(h *session.Host) bool { return h.Has.Managed }) // Only those can have old ones.
	}
	wanted := func(ctx context.Context, h *session.Host) (old, edited string, err error) {
		data, err := host.ReadFile(ctx, h.Conn, hostsFile)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return string(data), withAliases(string(data), aliases), err
	}
	return &steps.Step{
		Name: stepid.AddHostAliases.Named("add host aliases"), On: on,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			old, edited, err := wanted(ctx, h)
			return old == edited, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			_, edited, err := wanted(ctx, h)
			if err != nil {
				return err
			}
			return h.Conn.Write(ctx, host.NewFile(hostsFile, 0o644, []byte(edited)))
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
