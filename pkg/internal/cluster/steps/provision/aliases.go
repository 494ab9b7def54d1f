package provision

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

const hostsFile = "/etc/hosts"

func (b Builder) addHostAliases(hosts []*session.Host) *steps.Step {
	aliases := b.Desired.SharedNodeConfig.HostAliases
	readAndEdit := func(ctx context.Context, h *session.Host) (old, edited string, err error) {
		data, err := host.ReadFile(ctx, h.Conn, hostsFile)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return string(data), withAliases(string(data), aliases), err
	}
	return &steps.Step{
		Name: stepid.AddHostAliases.Named("add host aliases"), Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			old, edited, err := readAndEdit(ctx, h)
			return old == edited, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			_, edited, err := readAndEdit(ctx, h)
			if err != nil {
				return err
			}
			return h.Conn.Write(ctx, host.NewFile(hostsFile, 0o644, []byte(edited)))
		},
	}
}

// withAliases replaces yurtadm's lines in a hosts file, and keeps all others.
func withAliases(hosts string, aliases []string) string {
	var otherLines, oldAliases, newAliases strings.Builder
	for line := range strings.Lines(hosts) {
		if line = strings.TrimSuffix(line, "\n"); strings.HasSuffix(line, nodeconfig.HostsLineSuffix) {
			oldAliases.WriteString(line + "\n")
		} else {
			otherLines.WriteString(line + "\n")
		}
	}
	for _, alias := range aliases {
		newAliases.WriteString(alias + nodeconfig.HostsLineSuffix + "\n")
	}
	// A missing line for localhost comes last, where yurt-node would add it.
	newAliases.WriteString(nodeconfig.MissingLocalhostLine(otherLines.String() + newAliases.String()))
	if oldAliases.String() == newAliases.String() {
		return hosts
	}
	return otherLines.String() + newAliases.String()
}
