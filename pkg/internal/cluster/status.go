package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// Status is the state of a cluster. Its JSON is a public format: fields are only ever added.
// Name, Image, ControlPlanes and Etcd are empty for a cluster that yurtadm did not make.
type Status struct {
	APIVersion    string               `json:"apiVersion"`
	Kind          string               `json:"kind"`
	Name          string               `json:"name"`
	Image         *ImageStatus         `json:"image,omitempty"`
	ControlPlanes []ControlPlaneStatus `json:"controlPlanes"`
	Etcd          []EtcdMemberStatus   `json:"etcd"`
	Pools         []PoolStatus         `json:"pools"`
	Nodes         []NodeStatus         `json:"nodes"`
	// Problems say in words what the fields above show to be wrong.
	Problems []string `json:"problems"`
	// Warnings are about certificates that end within 30 days, and an upgrade that is unfinished.
	Warnings []string `json:"warnings"`
}

// ImageStatus names a cluster image.
type ImageStatus struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// ControlPlaneStatus says whether a control plane's API server is ready.
type ControlPlaneStatus struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	Ready   bool   `json:"ready"`
	Problem string `json:"problem,omitempty"`
}

// EtcdMemberStatus is one member of etcd.
type EtcdMemberStatus struct {
	Name    string `json:"name"`
	Voting  bool   `json:"voting"`
	Leader  bool   `json:"leader"`
	Healthy bool   `json:"healthy"`
	// Unknown is set if yurtadm could not log in to the member's host. The member may be well.
	Unknown bool   `json:"unknown,omitempty"`
	Version string `json:"version,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// PoolStatus is one pool.
type PoolStatus struct {
	Name   string     `json:"name"`
	Labels labels.Set `json:"labels,omitempty"`
	// Image is absent while the pool follows the cluster's.
	Image   *ImageStatus   `json:"image,omitempty"`
	Nodes   int            `json:"nodes"`
	Ready   int            `json:"ready"`
	Daemons []DaemonStatus `json:"daemons"`
}

// DaemonStatus is one daemon in one pool.
type DaemonStatus struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Version is the one that the pool is to run, and Phase says how far it is.
	Version string     `json:"version"`
	Phase   apps.Phase `json:"phase,omitempty"`
	// Running counts the pods that are there.
	Running []RunningVersion `json:"running"`
}

// RunningVersion counts the pods of one version.
type RunningVersion struct {
	Version string `json:"version"`
	Pods    int    `json:"pods"`
	Ready   int    `json:"ready"`
}

// NodeStatus is one node.
type NodeStatus struct {
	Name         string `json:"name"`
	Address      string `json:"address"`
	ControlPlane bool   `json:"controlPlane"`
	Pool         string `json:"pool,omitempty"`
	Ready        bool   `json:"ready"`
	Offline      bool   `json:"offline"`
	Kubelet      string `json:"kubelet"`
}

// Status looks at the cluster. What is wrong in it is part of the result, not an error.
func (c *Cluster) Status(ctx context.Context) (s *Status, err error) {
	s = &Status{APIVersion: recordVersion, Kind: "ClusterStatus", ControlPlanes: []ControlPlaneStatus{}, Etcd: []EtcdMemberStatus{}, Warnings: []string{}}
	defer func() { s.Problems = s.problems() }()
	if c.record != nil {
		s.Name, s.Image = c.record.spec.Name, c.record.Image.status()
		var wg sync.WaitGroup
		wg.Go(func() { s.ControlPlanes = c.controlPlaneStatus(ctx) })
		wg.Go(func() { s.Etcd = c.etcdStatus(ctx) })
		wg.Go(func() { s.Warnings = c.warnings(ctx) })
		defer wg.Wait()
	}
	if s.Nodes, err = c.nodeStatus(ctx); err == nil {
		s.Pools, err = c.poolStatus(ctx, s.Nodes)
	}
	return s, err
}

// StatusAgain is Status for a view that has been open for long: the record may have changed, and a
// host that could not be reached may be back.
func (c *Cluster) StatusAgain(ctx context.Context) (*Status, error) {
	c.loggingIn.Lock()
	// A refused login is not tried again, as that would lock the account or ask for a password each time.
	c.machines = filter(c.machines, func(m *machine) bool { return m.err == nil || m.conn == nil && !m.unreachable() })
	c.loggingIn.Unlock()
	_ = c.readRecord(ctx) // Status says why, if the API is away.
	return c.Status(ctx)
}

func (c *Cluster) warnings(ctx context.Context) []string {
	planes := filter(reached(c.logIn(ctx, controlPlanes(c.record.spec))), func(m *machine) bool { return m.etcdData })
	certs, err := readCertificates(ctx, planes)
	warnings := certWarnings(certs, time.Now())
	if err != nil {
		warnings = append(warnings, "cannot read the certificates: "+firstLine(err))
	}
	if c.record.Upgrading != nil {
		warnings = append(warnings, "the upgrade to "+c.record.Upgrading.String()+" is unfinished; run it again")
	}
	return warnings
}

// Pools returns the pools' part of Status.
func (c *Cluster) Pools(ctx context.Context) ([]PoolStatus, error) {
	nodes, err := c.nodeStatus(ctx)
	if err != nil {
		return nil, err
	}
	return c.poolStatus(ctx, nodes)
}

func (r *imageRef) status() *ImageStatus {
	if r == nil {
		return nil
	}
	return &ImageStatus{Name: r.Name, Digest: r.Root.Digest.String()}
}

func (c *Cluster) controlPlaneStatus(ctx context.Context) []ControlPlaneStatus {
	planes := controlPlanes(c.record.spec)
	all := make([]ControlPlaneStatus, len(planes))
	var wg sync.WaitGroup
	for i, plane := range planes {
		wg.Go(func() {
			err := c.api.Ready(ctx, apiServerURL(c.route(ctx, plane)))
			all[i] = ControlPlaneStatus{Node: c.record.member(plane.Address).Node, Address: plane.Address, Ready: err == nil, Problem: firstLine(err)}
		})
	}
	wg.Wait()
	return all
}

// etcdStatus takes the list of members from any that answers, and each one's health from itself.
func (c *Cluster) etcdStatus(ctx context.Context) []EtcdMemberStatus {
	planes := c.logIn(ctx, controlPlanes(c.record.spec))
	views, errs := make([]*etcd.View, len(planes)), make([]error, len(planes))
	var wg sync.WaitGroup
	for i, m := range planes {
		if errs[i] = m.err; m.err == nil {
			wg.Go(func() { views[i], errs[i] = etcd.Ask(ctx, m.conn) })
		}
	}
	wg.Wait()

	members := map[string]EtcdMemberStatus{}
	for i, m := range planes {
		own := EtcdMemberStatus{Name: c.record.member(m.Address).Node, Unknown: m.err != nil, Problem: firstLine(errs[i])}
		if view := views[i]; view != nil {
			own.Version, own.Problem, own.Healthy, own.Leader = view.Version, view.Problem, view.Problem == "", view.Leader == view.Self
		}
		members[own.Name] = own
	}
	if i := slices.IndexFunc(views, func(view *etcd.View) bool { return view != nil }); i >= 0 {
		for _, listed := range views[i].Members {
			member, known := members[listed.Name]
			if !known {
				member = EtcdMemberStatus{Name: listed.Name, Problem: "not one of the cluster's control planes"}
			}
			member.Voting = !listed.Learner
			members[listed.Name] = member
		}
	}
	return slices.SortedFunc(maps.Values(members), func(a, b EtcdMemberStatus) int { return cmp.Compare(a.Name, b.Name) })
}

func (c *Cluster) nodeStatus(ctx context.Context) ([]NodeStatus, error) {
	var nodes corev1.NodeList
	if err := c.api.List(ctx, &nodes); err != nil {
		return nil, err
	}
	all := []NodeStatus{}
	for _, node := range nodes.Items {
		ready := kube.NodeReady(&node).Status
		status := NodeStatus{
			Name: node.Name, Pool: node.Labels[openyurt.NodePoolLabel], Kubelet: node.Status.NodeInfo.KubeletVersion,
			ControlPlane: metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane),
			Ready:        ready == corev1.ConditionTrue, Offline: ready == corev1.ConditionUnknown,
		}
		if address := find(node.Status.Addresses, func(a *corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); address != nil {
			status.Address = address.Address
		}
		all = append(all, status)
	}
	return all, nil
}

func (c *Cluster) poolStatus(ctx context.Context, nodes []NodeStatus) ([]PoolStatus, error) {
	pools, err := c.listPools(ctx)
	if err != nil {
		return nil, err
	}
	running, err := daemons.List(ctx, c.api)
	if err != nil {
		return nil, err
	}
	all := make([]PoolStatus, len(pools))
	poolOf := map[string]string{}
	for i, pool := range pools {
		all[i] = PoolStatus{Name: pool.Name, Labels: pool.Labels, Daemons: []DaemonStatus{}}
		if c.record != nil {
			all[i].Image = c.record.pins(pool.Name).Image.status()
		}
		for _, node := range nodes {
			if node.Pool == pool.Name {
				poolOf[node.Name] = pool.Name
				if all[i].Nodes++; node.Ready {
					all[i].Ready++
				}
			}
		}
	}
	for _, d := range running {
		versions, err := c.runningVersions(ctx, d, poolOf)
		if err != nil {
			return nil, err
		}
		for i, pool := range pools {
			status := DaemonStatus{Name: d.Name, Namespace: d.Namespace, Running: append([]RunningVersion{}, versions[pool.Name]...)}
			if template, err := d.Template(pool); err == nil && template.Spec.NodeSelector[nowhere] != "" && len(status.Running) == 0 {
				continue
			}
			if progress := d.Progress(pool); progress != nil {
				status.Version, status.Phase = progress.TargetVersion, progress.Phase
			}
			all[i].Daemons = append(all[i].Daemons, status)
		}
	}
	return all, nil
}

// runningVersions counts a daemon's pods by pool and version.
func (c *Cluster) runningVersions(ctx context.Context, d daemons.Daemon, poolOf map[string]string) (map[string][]RunningVersion, error) {
	var pods corev1.PodList
	if err := c.api.List(ctx, &pods, client.InNamespace(d.Namespace), client.MatchingLabels{apps.DaemonLabel: d.ID()}, client.HasLabels{apps.RevisionLabel}); err != nil {
		return nil, err
	}
	if d.Spec.TargetRef != nil && d.Base != nil {
		adopted, err := c.podsOfDaemonSet(ctx, client.ObjectKey{Namespace: d.Namespace, Name: d.Spec.TargetRef.Name})
		if err != nil {
			return nil, err
		}
		pods.Items = append(pods.Items, adopted...)
	}
	byPool := map[string][]RunningVersion{}
	for _, pod := range pods.Items {
		pool, version := poolOf[pod.Spec.NodeName], apps.Version(&corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec})
		at, found := slices.BinarySearchFunc(byPool[pool], version, func(v RunningVersion, version string) int { return cmp.Compare(v.Version, version) })
		if !found {
			byPool[pool] = slices.Insert(byPool[pool], at, RunningVersion{Version: version})
		}
		if byPool[pool][at].Pods++; kube.PodReady(&pod) == nil {
			byPool[pool][at].Ready++
		}
	}
	return byPool, nil
}

func (c *Cluster) podsOfDaemonSet(ctx context.Context, key client.ObjectKey) ([]corev1.Pod, error) {
	var set appsv1.DaemonSet
	if err := c.api.Get(ctx, key, &set); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	err := c.api.List(ctx, &pods, client.InNamespace(set.Namespace), client.MatchingLabels(set.Spec.Selector.MatchLabels))
	return filter(pods.Items, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, &set) }), err
}
