package session

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Fork returns a session with the same credentials and API client, and with its own output and copy of the record. A
// command that runs for long uses one for each piece of work, because a session is not safe for concurrent use. Close it also
// after an error.
func (s *Session) Fork(ctx context.Context, out *ui.Progress) (*Session, error) {
	fork := &Session{
		Home: s.Home, Out: out, LocalClusterfile: s.LocalClusterfile, API: s.API, kubeconfig: s.kubeconfig, sshFlags: s.sshFlags,
		usesSavedClusterfile: s.usesSavedClusterfile, usesKubeconfigFlag: s.usesKubeconfigFlag,
	}
	if spec := s.LocalClusterfile; spec != nil {
		fork.useClusterfile(spec)
	}
	fork.management.connect = s.connectManagement // s has the SSH connections that lead past a jump host.
	return fork, fork.ReadRecord(ctx)
}
