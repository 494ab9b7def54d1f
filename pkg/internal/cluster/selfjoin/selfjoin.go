// Package selfjoin joins the local machine to a cluster as a node, with a token and without SSH.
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

const retryInterval = 5 * time.Second

// Options specify the cluster that this machine joins, and its node settings.
type Options struct {
	state.NodeOptions
	ControlPlanes []nodeconfig.Endpoint
	Token         string
	// CACertHashes are the values of --discovery-token-ca-cert-hash, in lower case. Without any, only the token
	// verifies the cluster.
	CACertHashes []string
	// Address is the node's IP address. The default is the one from which it reaches the control planes.
	Address netip.Addr
	// Wait retries until the node is Ready or is rejected.
	Wait bool
}

// Run joins the cluster, or resumes an earlier attempt.
func (o Options) Run(ctx context.Context, out *ui.Progress) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("this command joins the local machine as a node\nrun it on that Linux machine, as root")
	}
	unlock, err := host.Lock(ctx, host.Local(), nodeconfig.LockFile, session.LockHolder())
	if err != nil {
		return fmt.Errorf("this host is %w", err)
	}
	defer unlock()
	for lastError := ""; ; {
		err := o.tryJoin(ctx, out)
		if err == nil || !o.Wait || failure.IsPermanent(err) || ctx.Err() != nil {
			return err
		}
		if err.Error() != lastError {
			lastError = err.Error()
			out.Warn(lastError + "\nRetrying.")
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(retryInterval):
		}
	}
}

func (o Options) tryJoin(ctx context.Context, out *ui.Progress) error {
	found, err := o.discover(ctx)
	if err != nil {
		return err
	}
	s := session.New("", nil, clusterfile.SSH{}, out)
	if s.Cluster.CACertHash, err = state.HashCACert(found.ca); err != nil {
		return err
	}
	h, err := s.LocalHost(ctx, found.localAddress)
	if err != nil {
		return err
	}
	if h.Observed.Facts.ClockAhead = found.clockAhead; o.Address.IsValid() {
		if h.Observed.IP = o.Address; !slices.Contains(h.Observed.Facts.Addresses, h.Observed.IP) {
			return failure.Refuse(fmt.Sprintf("this host does not have the address %s; its addresses are %v", h.Observed.IP, h.Observed.Facts.Addresses), "correct --node-ip")
		}
	}
	if h.Observed.Config != nil && h.Observed.Config.ServesImageStore {
		return failure.Refuse("this host is a control plane", "run the command on the new node")
	}
	if problem := plan.DescribeClockSkew(found.clockAhead, "the cluster's"); problem != "" && !plan.IsCheckIgnored(o.IgnoredChecks, "Clock") {
		return errors.New("this host: " + problem) // Not permanent: the clock may synchronize once the network is up.
	}

	j := &joiner{options: o, session: s, desired: &state.Desired{CACert: found.ca}, host: h}
	if err := j.authenticate(ctx); err != nil {
		return err
	}
	if err := j.plan(ctx); err != nil {
		return err
	}
	if err := j.bootstrapTLS(ctx); err != nil {
		return err
	}
	provisioner := provision.Builder{Session: s, Desired: j.desired}
	changed, err := steps.Run(ctx, s, append(provisioner.NodeSteps(j.hosts(), j.installCertificate(), j.setLabels()), provisioner.AwaitNodes(j.hosts()))...)
	switch {
	case err != nil:
		return err
	case changed:
		out.Print(fmt.Sprintf("Node %s joined pool %s.", h.Name(), h.Pool))
	default:
		out.Print(fmt.Sprintf("Node %s is already in pool %s. Nothing was changed.", h.Name(), h.Pool))
	}
	return nil
}

// plan determines the node's programs and settings, and runs the preflight checks.
func (j *joiner) plan(ctx context.Context) (err error) {
	h := j.host
	if j.desired.SharedNodeConfig, err = j.session.ReadSharedConfig(ctx); err != nil {
		return err
	}
	var pool openyurt.NodePool
	if err := j.session.API.Get(ctx, client.ObjectKey{Name: h.Pool}, &pool); apierrors.IsNotFound(err) {
		return failure.Refuse("pool "+h.Pool+" no longer exists", "create the pool and a new token with yurtadm token create")
	} else if err != nil {
		return err
	}
	multiArch, err := j.session.StableReleaseOfPool(ctx, daemons.Pool{Name: pool.Name, Labels: pool.Labels})
	if err != nil {
		return fmt.Errorf("read the programs of pool %s: %w", pool.Name, err)
	}
	h.SelectRelease(multiArch)
	h.Desired.Downloads = nodeconfig.NewDownloadSettings(pool.Spec.Labels)
	h.Desired.Files = j.desired.SharedNodeConfig.Files[h.Observed.Facts.Arch]
	for key := range j.options.Labels {
		if !isAllowedKubeletLabel(key) {
			return failure.Refuse("a node is not allowed to set its own label "+key, "set it with kubectl label, or in the NodePool's spec.labels")
		}
	}
	if err := provision.ApplyNodeOptions(ctx, j.options.NodeOptions, h, pool.Spec.Type == openyurt.Cloud); err != nil {
		return err
	}

	// Addresses that are not the cluster's own endpoints are port-forwarded, and the node keeps using them.
	if h.Desired.ForwardedEndpoints = nil; slices.ContainsFunc(j.options.ControlPlanes, func(given nodeconfig.Endpoint) bool { return !j.desired.SharedNodeConfig.HasEndpoint(given) }) {
		if h.Desired.ForwardedEndpoints = j.options.ControlPlanes; len(h.Desired.ForwardedEndpoints) < len(j.desired.SharedNodeConfig.ControlPlanes) {
			j.session.Out.Warn("logs and exec work only through control planes that this node can reach; list all of them, unless the address is a load balancer")
		}
		if pool.Spec.Labels[nodeconfig.SiteLabel] == "" && !h.Observed.Managed {
			j.session.Out.Warn(fmt.Sprintf("pool %s is in the control planes' site, so its pods are assumed to reach pods there directly; "+
				"if they cannot, run yurtadm pool create %[1]s --site %[1]s", pool.Name))
		}
	}
	j.desired.Blobs, h.OpenPeerURL = newRemoteBlobs(j.options.ControlPlanes), openPeer

	spec := &clusterfile.Cluster{PodSubnet: j.desired.SharedNodeConfig.PodSubnet, ServiceSubnet: j.desired.SharedNodeConfig.ServiceSubnet}
	check := plan.Preflight{
		Record: &state.Record{Spec: spec}, CACertHash: j.session.Cluster.CACertHash, Nodes: sets.New[string](), IgnoredChecks: j.options.IgnoredChecks,
		CustomPodNetwork: j.desired.SharedNodeConfig.CustomPodNetwork,
	}
	hosts := session.HostStates(j.hosts())
	if err := check.Check(hosts); err != nil {
		return failure.Permanent(err)
	}
	for _, warning := range slices.Concat(check.IgnoredCheckFailures, check.LeftoverWarnings(hosts), plan.HostWarnings(hosts), plan.AddressConflictWarnings(hosts, j.desired.SharedNodeConfig.Cluster)) {
		j.session.Out.Warn(warning)
	}
	return nil
}
