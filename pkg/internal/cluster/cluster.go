// Package cluster observes a cluster and its hosts, and brings them to the state that is asked for.
//
// A command that sets up hosts edits the cluster's spec and then runs steps from steps.go, each of which
// looks before it acts. So running it again resumes it, and on a finished cluster changes nothing.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Cluster is one command's view of a cluster.
type Cluster struct {
	home Home
	out  *ui.Progress

	// local is the operator's own Clusterfile, which says how to log in. It is nil with --kubeconfig.
	local *clusterfile.Cluster
	// flags are SSH settings from the command line, and newcomers the logins of hosts that are joining.
	flags     clusterfile.SSH
	newcomers map[string]clusterfile.SSH
	spare     clusterfile.Secret
	// byFile says that changes to the record come from a Clusterfile, and not from a command.
	byFile bool
	// record is nil for a cluster that yurtadm did not make.
	record *record

	kubeconfig *clientcmdapi.Config
	api        *kube.Client

	// machines are the hosts that we have tried to log in to.
	machines  []*machine
	loggingIn sync.Mutex
	dialer    host.Dialer

	locked         []*machine
	locks, closers []func()
	// ousted says that another run had the lock while our link was down.
	ousted atomic.Pointer[host.LockedError]
}

// Target names the cluster that a command acts on. With no field set, it is the only one in Home.
type Target struct {
	Name        string
	Clusterfile string
	Kubeconfig  string
	SSH         clusterfile.SSH
	// SparePassword is for the hosts that have no other.
	SparePassword clusterfile.Secret
	// Ailing is for commands that need only SSH, and so can do without the API.
	Ailing bool
}

// Open connects to a running cluster.
func Open(ctx context.Context, home Home, target Target, out *ui.Progress) (*Cluster, error) {
	c := &Cluster{home: home, out: out, flags: target.SSH, spare: target.SparePassword}
	err := c.open(ctx, target)
	if _, wrong := errors.AsType[*wrongClusterError](err); err != nil && target.Ailing && c.local != nil && c.local.Validate() == nil && !wrong {
		c.record, err = nil, nil
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) open(ctx context.Context, target Target) (err error) {
	switch {
	case target.Kubeconfig != "":
		return c.openKubeconfig(ctx, target.Kubeconfig)
	case target.Clusterfile != "":
		if c.local, err = ReadClusterfile(target.Clusterfile, c.out); err != nil {
			return err
		}
		c.local.Default()
		if err := c.local.Validate(); err != nil {
			return err
		}
		return c.openOverSSH(ctx)
	}

	if c.local, err = c.home.load(target.Name); err != nil {
		return err
	}
	if c.behindJumpHost(ctx, c.local) {
		return c.openOverSSH(ctx)
	}
	err = c.openKubeconfig(ctx, c.home.kubeconfig(c.local.Name))
	// The saved credentials are only a convenience: they may be gone, or have expired.
	if err != nil && c.openOverSSH(ctx) != nil {
		return fmt.Errorf("cannot reach cluster %s: %w", c.local.Name, err)
	}
	return nil
}

// ReadClusterfile reads a Clusterfile and prints its warnings.
func ReadClusterfile(path string, out *ui.Progress) (*clusterfile.Cluster, error) {
	spec, warnings, err := clusterfile.Load(path)
	for _, warning := range warnings {
		out.Warn(warning.String())
	}
	return spec, err
}

func (c *Cluster) openKubeconfig(ctx context.Context, path string) error {
	kubeconfig, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return err
	}
	if err := c.useKubeconfig(kubeconfig); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return c.readRecord(ctx)
}

func (c *Cluster) openOverSSH(ctx context.Context) error {
	planes := c.logIn(ctx, controlPlanes(c.local))
	if len(reached(planes)) == 0 {
		return noControlPlane(planes)
	}
	if err := c.fetchKubeconfig(ctx, c.local, planes); err != nil {
		return err
	}
	return c.readRecord(ctx)
}

func (c *Cluster) useKubeconfig(kubeconfig *clientcmdapi.Config) (err error) {
	c.kubeconfig = kubeconfig
	c.api, err = kube.NewClient(kubeconfig, c.dialAPI)
	return err
}

// Close gives up the lock and every connection.
func (c *Cluster) Close() {
	c.unlock()
	for _, release := range slices.Backward(c.closers) {
		release()
	}
	c.closers = nil
	c.dialer.Close()
}

// needRecord refuses work on hosts in a cluster that yurtadm did not make.
func (c *Cluster) needRecord() error {
	if c.record == nil {
		return errors.New("this needs a cluster that yurtadm made, and this one has no record of that\n" +
			"if yurtadm init was interrupted, run it again")
	}
	return nil
}

func findHost(spec *clusterfile.Cluster, address string) *clusterfile.Host {
	return find(spec.Hosts, func(h *clusterfile.Host) bool { return h.Address == address })
}

func controlPlanes(spec *clusterfile.Cluster) []clusterfile.Host {
	return filter(spec.Hosts, func(h clusterfile.Host) bool { return h.ControlPlane })
}

// anySpec returns the cluster's spec, or the operator's if the API is down.
func (c *Cluster) anySpec() (*clusterfile.Cluster, error) {
	switch {
	case c.record != nil:
		return c.record.spec, nil
	case c.local != nil:
		return c.local, nil
	}
	return nil, c.needRecord()
}
