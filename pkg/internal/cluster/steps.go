package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
	"github.com/yurtadm/yurtadm/pkg/internal/runbook"
)

// step is work on hosts, or on wholeCluster.
type step = runbook.Step[*machine]

// run brings some hosts, and the cluster's objects, to the state in the record.
type run struct {
	*Cluster
	// hosts are those to set up. planes are the control planes that answer, to set up or not.
	hosts, planes []*machine

	image *image.Image
	blobs image.Blobs
	// pinned holds the images of pools that have their own.
	pinned map[string]*source.Cluster
	// These two are nil unless control planes are among the hosts.
	delivery     *delivery
	applications *launch.Plan

	// applying lets the run replace what init would refuse to. freedNames are of nodes that it removes first.
	applying   bool
	freedNames []string

	options NodeOptions
	shared  shared
	caCert  []byte
	// pki and removed are unknown to a node that joins by itself.
	pki     *pki.Shared
	removed nodeconfig.Removed
}

// steps is the whole way from bare hosts to a cluster. Each host, and the cluster as a whole, takes
// its own steps in this order, and waits for another only through after.
func (r *run) steps() []*step {
	planes := planesOf(r.hosts)
	nodes := filter(r.hosts, func(m *machine) bool { return !m.ControlPlane })

	claimed := r.claim(planes)
	keys := r.shareKeys(planes)
	serving := r.awaitAPIServer(planes)
	recorded := r.storeRecord()
	addons := r.pinPools()
	planesReady, nodesReady := r.awaitNodes(planes), r.awaitNodes(nodes)
	onPlanes := r.planeSteps(planes, r.writeStaticPods(planes))
	// A node must not get a CA that a killed run takes with it.
	onNodes := r.nodeSteps(nodes, after(keys, r.issueKubeletCertificate(nodes)), after(addons, r.registerNodes(nodes)))
	// Nodes that wait for the store within a step would leave the control planes no turn to start it.
	after(stepNamed(onPlanes, "start yurt-node"), stepNamed(onNodes, "install programs"))
	return slices.Concat([]*step{
		// Control planes, side by side.
		remember(planes),
		claimed,
		after(claimed, keys),
		r.delivery.fillStore(planes),
	}, onPlanes, []*step{
		r.switchPrograms(planes),
		serving,

		// The cluster.
		after(serving, r.storeKubeadmConfig(planes)),
		recorded,
		r.publish(),
		r.installAddons(planes),
		r.launch("install the image's pod network", planes, true),
		r.createPools(),
		addons,
		after(recorded, r.registerNodes(planes)),
		r.endFounding(planes),
	}, onNodes, []*step{
		after(addons, planesReady),
		nodesReady,
		after(planesReady, after(nodesReady, r.launch("install applications", planes, false))),
	})
}

// planeSteps set up control planes that have the cluster's keys. What makes their static pods differs
// from one command to the next.
func (r *run) planeSteps(planes []*machine, staticPods ...*step) []*step {
	return slices.Concat([]*step{
		r.setUpKernel(planes),
		openFirewall(planes),
		fenceNetworkManager(planes),
		r.addHostAliases(planes),
		r.describeHost(planes),
		r.issueKubeletCertificate(planes),
		r.sendYurtNode(planes),
		r.startYurtNode(planes),
		r.installPrograms(planes),
		r.configureAPIServer(planes),
	}, staticPods, []*step{
		r.startContainerd(planes),
		r.pullImages(planes),
		r.startKubelet(planes),
		r.startTunnelServer(planes),
		r.startTunnelAgent(planes),
		r.armSwitch(planes),
	})
}

// nodeSteps set up nodes, which take their software from the control planes. Over SSH and by token
// they differ only in how a node gets its certificate and its Node.
func (r *run) nodeSteps(nodes []*machine, certify, register *step) []*step {
	described := r.describeHost(nodes)
	described.After = certify.After
	return []*step{
		remember(nodes),
		r.setUpKernel(nodes),
		openFirewall(nodes),
		fenceNetworkManager(nodes),
		r.addHostAliases(nodes),
		described,
		certify,
		r.sendYurtNode(nodes),
		r.startYurtNode(nodes),
		r.installPrograms(nodes),
		r.armSwitch(nodes),
		register,
		r.startYurthub(nodes),
		r.startTunnelAgent(nodes),
		r.offerMirror(nodes),
		r.startContainerd(nodes),
		r.pullImages(nodes),
		r.awaitYurthub(nodes),
		r.startKubelet(nodes),
	}
}

// wholeCluster is the target of a step that is taken once.
func wholeCluster() []*machine { return []*machine{nil} }

// onceFor is the target of a step that is taken once, and only if there are such hosts.
func onceFor(machines []*machine) []*machine { return wholeCluster()[:min(1, len(machines))] }

func after(earlier, s *step) *step {
	s.After = append(s.After, earlier)
	return s
}

func stepNamed(steps []*step, name string) *step {
	return steps[slices.IndexFunc(steps, func(s *step) bool { return s.Name == name })]
}

func neverDone(context.Context, *machine) (bool, error) { return false, nil }

// founding reports whether the cluster has yet to store its record for the first time.
func (r *run) founding() bool { return r.record.stored == nil }

// converge takes the steps, and reports whether any had something to do.
func (r *run) converge(ctx context.Context) (changed bool, err error) {
	changed, err = r.take(ctx, r.steps()...)
	if !r.founding() {
		err = errors.Join(err, r.save())
	}
	return changed, err
}
