package cluster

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
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const retryPause = 5 * time.Second

// SelfJoin makes this machine a node, by a token and with no SSH.
type SelfJoin struct {
	NodeOptions
	ControlPlanes []nodeconfig.Endpoint
	Token         string
	// CACertHashes are in lower case. Without any, only the token vouches for the cluster.
	CACertHashes []string
	// Address is the node's own. The default is the one from which it reaches the control planes.
	Address netip.Addr
	// Wait keeps trying until the node is Ready or is refused.
	Wait bool
}

// Run joins, or finishes an earlier try.
func (j SelfJoin) Run(ctx context.Context, out *ui.Progress) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("this makes the machine that it runs on a node\nrun it there, as root")
	}
	unlock, err := host.Lock(ctx, host.Local(), lockFile, lockHolder())
	if err != nil {
		return fmt.Errorf("this host is %w", err)
	}
	defer unlock()
	for said := ""; ; {
		err := j.try(ctx, out)
		if err == nil || !j.Wait || isRefusal(err) || ctx.Err() != nil {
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

func (j SelfJoin) try(ctx context.Context, out *ui.Progress) error {
	found, err := j.discover(ctx)
	if err != nil {
		return err
	}
	m := &machine{Host: clusterfile.Host{Address: "this host"}, conn: watchedHost{host.Local(), "this host", out}}
	if err := m.inspect(ctx, found.from); err != nil {
		return err
	}
	if m.facts.ClockAhead = found.clockAhead; j.Address.IsValid() {
		if m.ip = j.Address; !slices.Contains(m.facts.Addresses, m.ip) {
			return refuse(fmt.Sprintf("this host has not the address %s, only %v", m.ip, m.facts.Addresses), "correct --node-ip")
		}
	}
	if m.own != nil && m.own.ServeStore {
		return refuse("this host is a control plane", "run the command on the new node")
	}
	if problem := clockProblem(found.clockAhead, "the cluster's"); problem != "" && !(&preflight{ignore: j.Ignore}).overruled(finding{check: "Clock"}) {
		return errors.New("this host: " + problem) // It may yet get the time, once its link is up.
	}

	r := &run{Cluster: &Cluster{out: out}, hosts: []*machine{m}, caCert: found.ca}
	e := &enrolment{SelfJoin: j, run: r, m: m}
	if err := e.logIn(ctx); err != nil {
		return err
	}
	if err := e.plan(ctx); err != nil {
		return err
	}
	if err := e.enrol(ctx); err != nil {
		return err
	}
	changed, err := r.take(ctx, slices.Concat(r.nodeSteps(r.hosts, e.keepCertificate(), e.label()), []*step{r.awaitNodes(r.hosts)})...)
	switch {
	case err != nil:
		return err
	case changed:
		out.Say(fmt.Sprintf("Node %s joined pool %s.", m.name(), m.Pool))
	default:
		out.Say(fmt.Sprintf("Node %s is already in pool %s. Nothing was changed.", m.name(), m.Pool))
	}
	return nil
}

// plan finds what the node is to get, and whether it is fit for that.
func (e *enrolment) plan(ctx context.Context) (err error) {
	r, m := e.run, e.m
	if r.shared, err = r.readShared(ctx); err != nil {
		return err
	}
	var pool openyurt.NodePool
	if err := r.api.Get(ctx, client.ObjectKey{Name: m.Pool}, &pool); apierrors.IsNotFound(err) {
		return refuse("the pool "+m.Pool+" is gone", "make it and a new token with yurtadm token create")
	} else if err != nil {
		return err
	}
	offer, err := r.poolOffer(ctx, daemons.Pool{Name: pool.Name, Labels: pool.Labels})
	if err != nil {
		return fmt.Errorf("read the programs of pool %s: %w", pool.Name, err)
	}
	m.offer(offer)
	m.plainFiles = r.shared.Files[m.facts.Arch]
	for key := range e.Labels {
		if !kubeletMaySet(key) {
			return refuse("a node may not give itself the label "+key, "set it with kubectl label, or in the NodePool's spec.labels")
		}
	}
	if err := e.applyTo(ctx, m, pool.Spec.Type == openyurt.Cloud); err != nil {
		return err
	}

	// Addresses that the cluster does not know as its own are forwarded ones, and the node keeps them.
	if m.forwarded = nil; slices.ContainsFunc(e.ControlPlanes, func(given nodeconfig.Endpoint) bool { return !r.shared.leadsIn(given) }) {
		if m.forwarded = e.ControlPlanes; len(m.forwarded) < len(r.shared.ControlPlanes) {
			r.out.Warn("logs and exec work only through control planes that this node reaches; name them all, unless one address balances among them")
		}
		if pool.Spec.Labels[nodeconfig.SiteLabel] == "" && !m.claimed {
			r.out.Warn(fmt.Sprintf("pool %s shares the control planes' site, so its pods are taken to reach theirs directly; "+
				"if they do not, run yurtadm pool create %[1]s --site %[1]s", pool.Name))
		}
	}
	r.blobs = storeFromNode(e.ControlPlanes)

	spec := &clusterfile.Cluster{PodSubnet: r.shared.PodSubnet, ServiceSubnet: r.shared.ServiceSubnet}
	check := preflight{record: &record{spec: spec}, caSum: host.Sum(r.caCert), nodes: sets.New[string](), ignore: e.Ignore}
	if err := check.all(r.hosts); err != nil {
		return refusal{err}
	}
	for _, warning := range slices.Concat(check.ignored, adaptations(r.hosts)) {
		r.out.Warn(warning)
	}
	return nil
}

func (e *enrolment) connect(user clientcmdapi.AuthInfo) error {
	var servers []string
	for _, endpoint := range e.ControlPlanes {
		servers = append(servers, endpoint.String())
	}
	return e.run.useKubeconfig(kubeconfigOf("cluster", servers, e.run.caCert, user))
}
