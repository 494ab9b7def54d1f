package session

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// managementAPI is the result of a session's one attempt to connect to the management API.
type managementAPI struct {
	// connect replaces the kubeconfig as the way to connect.
	connect func(context.Context) (*management.Client, error)

	mu     sync.Mutex
	client *management.Client
	err    error

	checkStoreAccess sync.Once
	// fallbackCause is why ManagementInsteadOfSSH returns nil.
	fallbackCause error
}

// OpenOnControlPlane returns the session in which the management API runs a user's command. holder describes the
// command to other runs that find the cluster locked.
func OpenOnControlPlane(ctx context.Context, api *kube.Client, connect func(context.Context) (*management.Client, error), holder string, out *ui.Progress) (*Session, error) {
	s := &Session{Out: out, API: api, onControlPlane: true}
	s.management.connect, s.lock.holder = connect, holder
	if err := s.ReadRecord(ctx); err != nil {
		return nil, err
	}
	return s, s.RequireRecord()
}

// HasOnlyKubeconfig reports whether the user has given no SSH settings, in a Clusterfile or as flags.
func (s *Session) HasOnlyKubeconfig() bool {
	return (s.LocalClusterfile == nil || s.usesKubeconfigFlag) && s.sshFlags == clusterfile.SSH{}
}

// Management returns the client of the management API, which has the kubeconfig's credentials. The error wraps
// management.ErrNoManagementAPI if the cluster's image is too old.
func (s *Session) Management(ctx context.Context) (*management.Client, error) {
	m := &s.management
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.client == nil && m.err == nil {
		m.client, m.err = s.connectManagement(ctx)
	}
	return m.client, m.err
}

func (s *Session) connectManagement(ctx context.Context) (*management.Client, error) {
	if s.management.connect != nil {
		return s.management.connect(ctx)
	}
	if s.kubeconfig == nil {
		return nil, errors.New("the management API requires a kubeconfig")
	}
	config, apiServers, err := kube.LoadConfig(s.kubeconfig, s.dialAPI)
	if err != nil {
		return nil, err
	}
	var servers []nodeconfig.Endpoint
	for _, apiServer := range apiServers {
		endpoint, err := nodeconfig.ParseEndpoint(apiServer.Host)
		if err != nil {
			return nil, fmt.Errorf("the kubeconfig's server: %w", err)
		}
		servers = append(servers, endpoint.ImageStoreEndpoint())
	}
	return management.Connect(ctx, config, servers)
}

// ManagementInsteadOfSSH returns nil if the command is to use SSH: the user has given SSH settings, or the management
// API is not available to them.
func (s *Session) ManagementInsteadOfSSH(ctx context.Context) *management.Client {
	if !s.HasOnlyKubeconfig() {
		return nil
	}
	api, err := s.Management(ctx)
	m := &s.management
	m.checkStoreAccess.Do(func() {
		if m.fallbackCause = err; err == nil && !s.onControlPlane {
			m.fallbackCause = s.requireStoreAccess(ctx)
		}
	})
	if m.fallbackCause != nil {
		return nil
	}
	return api
}

func (s *Session) requireStoreAccess(ctx context.Context) error {
	reviewer, err := access.NewReviewer(s.API.RESTConfig())
	if err != nil {
		return err
	}
	return reviewer.Require(ctx, access.ManageImageStore, "use the image store without SSH")
}

// ExplainSSHFallback adds to a failed login why the command could not do without SSH.
func (s *Session) ExplainSSHFallback(err error) error {
	if _, isLoginFailure := errors.AsType[*failure.List](err); isLoginFailure && s.management.fallbackCause != nil {
		return fmt.Errorf("%w\n\nSSH was tried because of this: %w", err, s.management.fallbackCause)
	}
	return err
}
