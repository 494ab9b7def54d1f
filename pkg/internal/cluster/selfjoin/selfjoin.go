// Package selfjoin makes the machine that it runs on a node, by a token and with no SSH.
package selfjoin

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const retryPause = 5 * time.Second

// Options say which cluster this machine joins, and as what node.
type Options struct {
	state.NodeOptions
	ControlPlanes []nodeconfig.Endpoint
	Token         string
	// CACertHashes are in lower case. Without any, only the token verifies the cluster.
	CACertHashes []string
	// Address is the node's own. The default is the one from which it reaches the control planes.
	Address netip.Addr
	// Wait keeps trying until the node is Ready or is refused.
	Wait bool
}

// Run joins, or finishes an earlier try.
func (o Options) Run(ctx context.Context, out *ui.Progress) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("this makes the machine that it runs on a node\nrun it there, as root")
	}
	unlock, err := host.Lock(ctx, host.Local(), nodeconfig.LockFile, session.LockHolder())
	if err != nil {
		return fmt.Errorf("this host is %w", err)
	}
	defer unlock()
	for said := ""; ; {
		err := o.try(ctx, out)
		if err == nil || !o.Wait || failure.IsPermanent(err) || ctx.Err() != nil {
			return err
		}
		if err.Error() != said {
			said = err.Error()
			out.Warn(said + "\nTrying again.")
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(retryPause):
		}
	}
}

func (o Options) try(ctx context.Context, out *ui.Progress) error {
	found, err := o.discover(ctx)
	if err != nil {
		return err
	}
	s := session.New("", nil, clusterfile.SSH{}, out)
	if s.Cluster.CACertHash, err = state.HashCACert(found.ca); err != nil {
		return err
	}
	h, err := s.LocalHost(ctx, found.from)
	if err != nil {
		return err
	}
	if h.Has.Facts.ClockAhead = found.clockAhead; o.Address.IsValid() {
		if h.Has.IP = o.Address; !slices.Contains(h.Has.Facts.Addresses, h.Has.IP) {
			return failure.Refuse(fmt.Sprintf("this host has not the address %s, only %v", h.Has.IP, h.Has.Facts.Addresses), "correct --node-ip")
		}
	}
	if h.Has.Config != nil && h.Has.Config.ServeStore {
		return failure.Refuse("this host is a control plane", "run the command on the new node")
	}
	if problem := plan.ClockProblem(found.clockAhead, "the cluster's"); problem != "" && !plan.Ignores(o.Ignore, "Clock") {
		return errors.New("this host: " + problem) // It may yet get the time, once its link is up.
	}

	e := &enrolment{options: o, session: s, desired: &state.Desired{CACert: found.ca}, host: h}
	if err := e.logIn(ctx); err != nil {
		return err
	}
	if err := e.plan(ctx); err != nil {
		return err
	}
	if err := e.enrol(ctx); err != nil {
		return err
	}
	hosts := provision.Builder{Session: s, Desired: e.desired}
	changed, err := steps.Run(ctx, s, append(hosts.NodeSteps(e.hosts(), e.keepCertificate(), e.label()), hosts.AwaitNodes(e.hosts()))...)
	switch {
	case err != nil:
		return err
	case changed:
		out.Say(fmt.Sprintf("Node %s joined pool %s.", h.Name(), h.Pool))
	default:
		out.Say(fmt.Sprintf("Node %s is already in pool %s. Nothing was changed.", h.Name(), h.Pool))
	}
	return nil
}

// plan finds what the node is to get, and whether it is fit for that.
func (e *enrolment) plan(ctx context.Context) (err error) {
	h := e.host
	if e.desired.Shared, err = e.session.ReadShared(ctx); err != nil {
		return err
	}
	var pool openyurt.NodePool
	if err := e.session.API.Get(ctx, client.ObjectKey{Name: h.Pool}, &pool); apierrors.IsNotFound(err) {
		return failure.Refuse("the pool "+h.Pool+" is gone", "make it and a new token with yurtadm token create")
	} else if err != nil {
		return err
	}
	offer, err := e.session.PoolOffer(ctx, daemons.Pool{Name: pool.Name, Labels: pool.Labels})
	if err != nil {
		return fmt.Errorf("read the programs of pool %s: %w", pool.Name, err)
	}
	h.Offer(offer)
	h.Want.Files = e.desired.Shared.Files[h.Has.Facts.Arch]
	for key := range e.options.Labels {
		if !kubeletMaySet(key) {
			return failure.Refuse("a node may not give itself the label "+key, "set it with kubectl label, or in the NodePool's spec.labels")
		}
	}
	if err := provision.ApplyOptions(ctx, e.options.NodeOptions, h, pool.Spec.Type == openyurt.Cloud); err != nil {
		return err
	}

	// Addresses that the cluster does not know as its own are forwarded ones, and the node keeps them.
	if h.Want.Forwarded = nil; slices.ContainsFunc(e.options.ControlPlanes, func(given nodeconfig.Endpoint) bool { return !e.desired.Shared.HasEndpoint(given) }) {
		if h.Want.Forwarded = e.options.ControlPlanes; len(h.Want.Forwarded) < len(e.desired.Shared.ControlPlanes) {
			e.session.Out.Warn("logs and exec work only through control planes that this node reaches; name them all, unless one address balances among them")
		}
		if pool.Spec.Labels[nodeconfig.SiteLabel] == "" && !h.Has.Managed {
			e.session.Out.Warn(fmt.Sprintf("pool %s shares the control planes' site, so its pods are taken to reach theirs directly; "+
				"if they do not, run yurtadm pool create %[1]s --site %[1]s", pool.Name))
		}
	}
	e.desired.Blobs = storeFromNode(e.options.ControlPlanes)

	spec := &clusterfile.Cluster{PodSubnet: e.desired.Shared.PodSubnet, ServiceSubnet: e.desired.Shared.ServiceSubnet}
	check := plan.Preflight{Record: &state.Record{Spec: spec}, CACertHash: e.session.Cluster.CACertHash, Nodes: sets.New[string](), Ignore: e.options.Ignore}
	hosts := session.States(e.hosts())
	if err := check.Check(hosts); err != nil {
		return failure.Permanent(err)
	}
	for _, warning := range slices.Concat(check.Ignored, plan.Adaptations(hosts), plan.AddressConflicts(hosts, e.desired.Shared.Cluster)) {
		e.session.Out.Warn(warning)
	}
	return nil
}
