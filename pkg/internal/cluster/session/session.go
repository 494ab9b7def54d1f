// Package session connects one command to a cluster: SSH logins, the lock, the API and etcd clients, the
// cluster record, and the operator's home directory.
package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Session is one command's connection to a cluster.
type Session struct {
	Home Home
	Out  *ui.Progress
	// LocalClusterfile is the operator's own Clusterfile, which has the SSH settings. It is nil with --kubeconfig.
	LocalClusterfile *clusterfile.Cluster
	// Cluster identifies the target cluster. Its CA hash is empty until it is read from a file or a host.
	Cluster state.ClusterID
	// API is nil until credentials are read from a control plane or a kubeconfig.
	API *kube.Client
	// StoredRecord is the cluster record as last read or written. It is nil if the cluster has none, or this
	// user may not read it. Only the session changes it: edit a clone.
	StoredRecord *state.Record

	// PoolLimit has the pools that the command may change, if the management API runs it for a releaser. nil allows all.
	PoolLimit *access.PoolLimit
	// recordSecret is the Secret that contains StoredRecord. It is nil if StoredRecord comes from a control plane's copy.
	recordSecret *corev1.Secret
	// forbiddenErr is the API server's error if the user may not read the record.
	forbiddenErr error
	// ClusterfileID identifies the Clusterfile that changes to the record come from. It is empty for a command
	// that applies no Clusterfile, such as join.
	ClusterfileID        string
	usesSavedClusterfile bool
	// usesKubeconfigFlag is set if the user has given a kubeconfig. Nothing is then saved in Home.
	usesKubeconfigFlag bool
	kubeconfig         *clientcmdapi.Config

	// sshFlags are the SSH settings from the command line. joiningHostSSH has those of joining hosts, by address.
	sshFlags         clusterfile.SSH
	joiningHostSSH   map[string]clusterfile.SSH
	fallbackPassword clusterfile.Secret
	dialer           host.Dialer
	// hosts are those where a login was attempted.
	hosts   []*Host
	hostsMu sync.Mutex

	lock       lock
	management managementAPI
	// onControlPlane is set for a command that the management API runs. It has no SSH.
	onControlPlane bool
	closers        []func()
}

// ClusterSelection selects the cluster that a command acts on. With no field set, it is the only cluster in Home.
type ClusterSelection struct {
	Name        string
	Clusterfile *clusterfile.Cluster
	Kubeconfig  string
	SSH         clusterfile.SSH
	// FallbackPassword is used for hosts that have no other password.
	FallbackPassword clusterfile.Secret
	// AllowAPIDown is for commands that need only SSH.
	AllowAPIDown bool
}

// New returns an unconnected session. local is the operator's Clusterfile with its defaults set, or nil. flags
// override its SSH settings.
func New(home Home, local *clusterfile.Cluster, flags clusterfile.SSH, out *ui.Progress) *Session {
	s := &Session{Home: home, Out: out, sshFlags: flags}
	if local != nil {
		s.useClusterfile(local)
	}
	return s
}

// NewForClusterfile is New for init and apply. It sets the defaults on a copy of the user's spec, and validates it.
func NewForClusterfile(home Home, userSpec *clusterfile.Cluster, out *ui.Progress) (*Session, error) {
	spec := state.CloneSpec(userSpec)
	spec.Default()
	s := New(home, spec, clusterfile.SSH{}, out)
	if userSpec.DefinedAt != "" {
		hostname, _ := os.Hostname()
		s.ClusterfileID = host.Sum(fmt.Appendf(nil, "%q %q %q", hostname, home, clusterfileIdentity(userSpec)))[:12]
	}
	return s, spec.Validate()
}

// clusterfileIdentity returns the absolute path of the file that a spec was read from. Standard input has no path, so
// it is identified by its content.
func clusterfileIdentity(spec *clusterfile.Cluster) string {
	name := clusterfileName(spec)
	if name == clusterfile.StdinName {
		content, _ := clusterfile.Marshal(spec) // A spec that cannot be marshalled fails later, when it is stored.
		return string(content)
	}
	path, _ := filepath.Abs(name)
	return path
}

func clusterfileName(spec *clusterfile.Cluster) string {
	return spec.DefinedAt[:max(strings.LastIndex(spec.DefinedAt, ":"), 0)] // DefinedAt is FILE:LINE.
}

// UsesSavedClusterfile reports whether LocalClusterfile is the copy in the home directory, and not a file that the user wrote.
func (s *Session) UsesSavedClusterfile() bool { return s.usesSavedClusterfile }

func (s *Session) useClusterfile(spec *clusterfile.Cluster) {
	s.LocalClusterfile, s.Cluster = spec, state.ClusterID{Name: spec.Name, CACertHash: spec.CACertHash}
}

// Open connects to a running cluster.
func Open(ctx context.Context, home Home, target ClusterSelection, out *ui.Progress) (*Session, error) {
	s := &Session{Home: home, Out: out, sshFlags: target.SSH, fallbackPassword: target.FallbackPassword}
	err := s.open(ctx, target)
	if err != nil && target.AllowAPIDown && s.LocalClusterfile != nil && s.LocalClusterfile.Validate() == nil && !isWrongCluster(err) {
		s.StoredRecord, s.API, err = nil, nil, nil
	}
	if err != nil {
		return nil, s.Close(err)
	}
	return s, nil
}

func isWrongCluster(err error) bool {
	_, ok := errors.AsType[*state.WrongClusterError](err)
	return ok
}

func (s *Session) open(ctx context.Context, target ClusterSelection) error {
	switch {
	case target.Kubeconfig != "":
		s.usesKubeconfigFlag = true
		return s.openKubeconfig(ctx, target.Kubeconfig)
	case target.Clusterfile != nil:
		spec := state.CloneSpec(target.Clusterfile)
		spec.Default()
		s.useClusterfile(spec)
		if err := spec.Validate(); err != nil {
			return err
		}
		return s.openOverSSH(ctx)
	}

	spec, err := s.Home.Load(target.Name)
	if err != nil {
		return err
	}
	s.usesSavedClusterfile = true
	if s.useClusterfile(spec); s.isBehindJumpHost(ctx, spec) {
		return s.openOverSSH(ctx)
	}
	if err = s.openKubeconfig(ctx, s.Home.kubeconfig(spec.Name)); err == nil {
		return nil
	}
	// The saved credentials are only a convenience: they may be missing or expired.
	if sshErr := s.openOverSSH(ctx); sshErr == nil || isWrongCluster(sshErr) {
		return sshErr
	}
	return fmt.Errorf("cannot reach cluster %s: %w", spec.Name, err)
}

func (s *Session) openKubeconfig(ctx context.Context, path string) error {
	kubeconfig, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return err
	}
	if err := s.UseKubeconfig(kubeconfig); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return s.ReadRecord(ctx)
}

func (s *Session) openOverSSH(ctx context.Context) error {
	controlPlanes, err := s.LogInControlPlanes(ctx, s.LocalClusterfile)
	if err != nil {
		return err
	}
	if len(Reachable(controlPlanes)) == 0 {
		return NewNoControlPlaneError(controlPlanes)
	}
	if err := s.FetchKubeconfig(ctx, s.LocalClusterfile, controlPlanes); err != nil {
		return err
	}
	return s.ReadRecord(ctx)
}

// UseKubeconfig creates the session's API client.
func (s *Session) UseKubeconfig(kubeconfig *clientcmdapi.Config) (err error) {
	s.kubeconfig = kubeconfig
	if s.API, err = kube.NewClient(kubeconfig, s.dialAPI); err == nil {
		s.lock.useAPI(s.API)
	}
	return err
}

// Close releases the lock and closes all connections. It returns err, which is the command's result. If the command
// failed and the lock was lost, it returns the lock error instead.
func (s *Session) Close(err error) error {
	s.Unlock()
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	s.closers = nil
	s.dialer.Close()
	if lost := s.lock.lost(); lost != nil && err != nil {
		return lost
	}
	return err
}

// Spec returns the cluster's spec, or the local one if the record cannot be read.
func (s *Session) Spec() (*clusterfile.Cluster, error) {
	switch {
	case s.StoredRecord != nil:
		return s.StoredRecord.Spec, nil
	case s.LocalClusterfile != nil:
		return s.LocalClusterfile, nil
	}
	return nil, s.RequireRecord()
}
