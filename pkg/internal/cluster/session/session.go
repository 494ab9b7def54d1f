// Package session connects one command to a cluster: logins, the lock, the API and etcd clients, the
// stored record, and the operator's home folder.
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
	// Local is the operator's own Clusterfile, which says how to log in. It is nil with --kubeconfig.
	Local *clusterfile.Cluster
	// Cluster is the one that the command is for. Its CA is unknown until a file or a host gives it.
	Cluster state.ClusterID
	// API is nil until a control plane or a kubeconfig has given credentials.
	API *kube.Client
	// Stored is the record as it was last read or written. It is nil if the cluster has none, or this
	// user may not read it. Only the session changes it: edit a clone.
	Stored *state.Record

	// secret holds Stored in the API. It is nil if Stored comes from a control plane's copy.
	secret *corev1.Secret
	// forbidden is the API's answer to a user who may not read the record.
	forbidden error
	// FileID identifies the Clusterfile that changes to the record come from. It is empty for a command.
	FileID       string
	localIsSaved bool
	kubeconfig   *clientcmdapi.Config

	// flags are SSH settings from the command line, and logins those of hosts that are joining.
	flags  clusterfile.SSH
	logins map[string]clusterfile.SSH
	spare  clusterfile.Secret
	dialer host.Dialer
	// hosts are those that we have tried to log in to.
	hosts   []*Host
	hostsMu sync.Mutex

	lock    lock
	closers []func()
}

// Target names the cluster that a command acts on. With no field set, it is the only one in Home.
type Target struct {
	Name        string
	Clusterfile *clusterfile.Cluster
	Kubeconfig  string
	SSH         clusterfile.SSH
	// SparePassword is for the hosts that have no other.
	SparePassword clusterfile.Secret
	// AllowAPIDown is for commands that need only SSH.
	AllowAPIDown bool
}

// New returns a session that has yet to connect, for the cluster that a spec with defaults describes.
// flags override its logins.
func New(home Home, local *clusterfile.Cluster, flags clusterfile.SSH, out *ui.Progress) *Session {
	s := &Session{Home: home, Out: out, flags: flags}
	if local != nil {
		s.useLocal(local)
	}
	return s
}

// ForFile is New for init and apply, whose spec is as the user wrote it.
func ForFile(home Home, asked *clusterfile.Cluster, out *ui.Progress) (*Session, error) {
	spec := state.CloneSpec(asked)
	spec.Default()
	s := New(home, spec, clusterfile.SSH{}, out)
	if asked.Origin != "" {
		machine, _ := os.Hostname()
		s.FileID = host.Sum(fmt.Appendf(nil, "%q %q %q", machine, home, fileIdentity(asked)))[:12]
	}
	return s, spec.Validate()
}

// fileIdentity returns the absolute path of the file that a spec was read from. Any file may come
// from standard input, so there only the same content is the same file.
func fileIdentity(spec *clusterfile.Cluster) string {
	name := spec.Origin[:max(strings.LastIndex(spec.Origin, ":"), 0)]
	if name == clusterfile.StdinName {
		content, _ := clusterfile.Marshal(spec) // a spec that cannot be written cannot be stored either
		return string(content)
	}
	path, _ := filepath.Abs(name)
	return path
}

// LocalIsSaved reports whether Local is the copy in the home folder, and not a file that the user wrote.
func (s *Session) LocalIsSaved() bool { return s.localIsSaved }

func (s *Session) useLocal(spec *clusterfile.Cluster) {
	s.Local, s.Cluster = spec, state.ClusterID{Name: spec.Name, CACertHash: spec.CACertHash}
}

// Open connects to a running cluster.
func Open(ctx context.Context, home Home, target Target, out *ui.Progress) (*Session, error) {
	s := &Session{Home: home, Out: out, flags: target.SSH, spare: target.SparePassword}
	err := s.open(ctx, target)
	if err != nil && target.AllowAPIDown && s.Local != nil && s.Local.Validate() == nil && !isWrongCluster(err) {
		s.Stored, s.API, err = nil, nil, nil
	}
	if err != nil {
		return nil, s.Close(err)
	}
	return s, nil
}

func isWrongCluster(err error) bool {
	_, is := errors.AsType[*state.WrongClusterError](err)
	return is
}

func (s *Session) open(ctx context.Context, target Target) error {
	switch {
	case target.Kubeconfig != "":
		return s.openKubeconfig(ctx, target.Kubeconfig)
	case target.Clusterfile != nil:
		spec := state.CloneSpec(target.Clusterfile)
		spec.Default()
		s.useLocal(spec)
		if err := spec.Validate(); err != nil {
			return err
		}
		return s.openOverSSH(ctx)
	}

	spec, err := s.Home.Load(target.Name)
	if err != nil {
		return err
	}
	s.localIsSaved = true
	if s.useLocal(spec); s.behindJumpHost(ctx, spec) {
		return s.openOverSSH(ctx)
	}
	if err = s.openKubeconfig(ctx, s.Home.kubeconfig(spec.Name)); err == nil {
		return nil
	}
	// The saved credentials are only a convenience: they may be gone, or have expired.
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
	planes, err := s.LogInControlPlanes(ctx, s.Local)
	if err != nil {
		return err
	}
	if len(Reached(planes)) == 0 {
		return NoControlPlane(planes)
	}
	if err := s.FetchKubeconfig(ctx, s.Local, planes); err != nil {
		return err
	}
	return s.ReadRecord(ctx)
}

// UseKubeconfig gives the session its API client.
func (s *Session) UseKubeconfig(kubeconfig *clientcmdapi.Config) (err error) {
	s.kubeconfig = kubeconfig
	s.API, err = kube.NewClient(kubeconfig, s.dialAPI)
	return err
}

// Close gives up the lock and every connection. It returns the error that the command ended with, or
// in its place the loss of the lock, if that is what stopped the command.
func (s *Session) Close(err error) error {
	s.Unlock()
	for _, release := range slices.Backward(s.closers) {
		release()
	}
	s.closers = nil
	s.dialer.Close()
	if lost := s.lock.lost(); lost != nil && err != nil {
		return lost
	}
	return err
}

// Spec returns the cluster's spec, or the operator's if the record cannot be read.
func (s *Session) Spec() (*clusterfile.Cluster, error) {
	switch {
	case s.Stored != nil:
		return s.Stored.Spec, nil
	case s.Local != nil:
		return s.Local, nil
	}
	return nil, s.NeedRecord()
}
