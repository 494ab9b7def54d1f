package cluster

import (
	"context"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// admit checks every host of the run, and if all are fit adds them to the record, in memory. A
// member that is offline is named and left out.
func (r *run) admit(ctx context.Context) (err error) {
	check := preflight{record: r.record, nodes: sets.New[string](), founding: r.founding(), replaces: r.applying, ignore: r.options.Ignore}
	if r.pki, err = sharedKeys(ctx, reached(r.planes)); err != nil {
		return err
	}
	r.caCert = r.pki.CA.Public
	if !r.founding() {
		check.caSum = host.Sum(r.caCert)
		if r.removed, err = r.readRemoved(ctx); err != nil {
			return err
		}
		nodes := &metav1.PartialObjectMetadataList{}
		nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
		if err := r.api.List(ctx, nodes); err != nil {
			return err
		}
		for _, node := range nodes.Items {
			check.nodes.Insert(node.Name)
		}
		r.hosts = filter(r.hosts, func(m *machine) bool {
			offline := m.unreachable() && r.hasJoined(ctx, m)
			if offline {
				r.warnSkipped(m)
			}
			return !offline
		})
	}
	if err := r.equip(ctx); err != nil {
		return err
	}
	planes := append(filter(r.planes, func(m *machine) bool { return !slices.Contains(r.hosts, m) }), planesOf(r.hosts)...)
	check.blocked = findBlocked(ctx, r.hosts, planes, r.record.spec.ControlPlaneEndpoint != "")
	check.nodes.Delete(r.freedNames...)
	if !r.founding() {
		r.record.makeWay(reached(r.hosts), check.nodes)
	}
	if err := check.all(r.hosts); err != nil {
		return err
	}
	for _, warning := range slices.Concat(check.ignored, adaptations(r.hosts)) {
		r.out.Warn(warning)
	}

	for _, m := range r.hosts {
		if findHost(r.record.spec, m.Address) == nil {
			r.record.spec.Hosts = append(r.record.spec.Hosts, m.Host)
		}
		if r.record.member(m.Address) == nil {
			r.record.Members = append(r.record.Members, member{Address: m.Address, Node: m.name(), IP: m.ip})
		}
	}
	r.shared = r.record.share(r.image)
	for _, m := range planesOf(r.hosts) {
		if m.etcdStart.peers == "" {
			m.etcdStart = etcdStart{peers: etcd.InitialCluster(r.record.firstMembers()), joins: !r.founding()}
		}
	}
	return nil
}

// equip settles what each machine is to be, and which files it gets.
func (r *run) equip(ctx context.Context) error {
	offers := map[string]release.Offer{}
	for _, m := range reached(r.hosts) {
		role, pool := image.Nodes, clusterfile.Pool{}
		if m.ControlPlane {
			role = image.ControlPlanes
		} else if m.Pool != "" {
			pool = *r.record.pool(m.Pool)
		}
		key := string(role) + " " + pool.Name
		if _, known := offers[key]; !known {
			offer, err := r.offerFor(ctx, role, pool)
			if err != nil {
				return err
			}
			offers[key] = offer
		}
		m.offer(offers[key])
		m.plainFiles = plainFiles(r.image, role)[m.facts.Arch]
		if err := r.options.applyTo(ctx, m, pool.Cloud); err != nil {
			return err
		}
	}
	return nil
}

// offerFor asks the daemon "programs" for a node's, unless this run is what brings them to its pool.
func (r *run) offerFor(ctx context.Context, role image.Role, pool clusterfile.Pool) (release.Offer, error) {
	img := r.image
	if own := r.pinned[pool.Name]; own != nil && own.Image.Kubernetes != "" && !r.applying {
		img = own.Image
	} else if role == image.Nodes && !r.founding() {
		offer, err := r.poolOffer(ctx, daemons.Pool{Name: pool.Name, Labels: pool.Labels})
		if !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			return offer, err
		}
	}
	return offerOf(img, r.record.spec, role)
}

// hasJoined reports whether a host's kubelet has ever been in the cluster, in the pool that is asked for.
func (r *run) hasJoined(ctx context.Context, m *machine) bool {
	known, listed := r.record.member(m.Address), findHost(r.record.spec, m.Address)
	if known == nil || listed == nil || listed.Pool != m.Pool {
		return false
	}
	node, err := r.findNode(ctx, known.Node)
	return err == nil && node.Status.NodeInfo.KubeletVersion != ""
}

// makeWay forgets the members whose Node is gone and whose name or address a machine now wants.
func (r *record) makeWay(machines []*machine, nodes sets.Set[string]) {
	for _, old := range slices.Clone(r.Members) {
		listed := findHost(r.spec, old.Address)
		if nodes.Has(old.Node) || listed == nil || listed.ControlPlane {
			continue
		}
		replaces := func(m *machine) bool {
			same := old == member{m.Address, m.name(), m.ip} && listed.Pool == m.Pool
			return !same && (old.Address == m.Address || old.Node == m.name() || old.IP == m.ip)
		}
		if slices.ContainsFunc(machines, replaces) {
			r.forgetHosts(func(h clusterfile.Host) bool { return h.Address == old.Address })
		}
	}
}

// nodeCapacity is how many nodes can have a part of the pod range.
func nodeCapacity(spec *clusterfile.Cluster) int {
	nodeBits := 24 // the controller manager's default
	if spec.Kubeadm != nil {
		for _, arg := range spec.Kubeadm.ControllerManager.ExtraArgs {
			if arg.Name == "node-cidr-mask-size" || arg.Name == "node-cidr-mask-size-ipv4" {
				nodeBits, _ = strconv.Atoi(arg.Value)
			}
		}
	}
	if nodeBits < spec.PodSubnet.Bits() || nodeBits > 32 {
		return 0
	}
	return 1 << (nodeBits - spec.PodSubnet.Bits())
}
