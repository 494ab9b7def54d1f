// Package status checks a cluster, and reports the problems that it finds.
package status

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
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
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

// Check looks at the cluster. What is wrong in it is part of the result, not an error.
func Check(ctx context.Context, s *session.Session) (status *Status, err error) {
	status = &Status{APIVersion: "yurtadm.io/v1alpha1", Kind: "ClusterStatus", ControlPlanes: []ControlPlaneStatus{}, Etcd: []EtcdMemberStatus{}, Warnings: []string{}}
	defer func() { status.Problems = status.problems() }()
	if s.Stored != nil {
		status.Name, status.Image = s.Stored.Spec.Name, imageStatus(&s.Stored.Image)
		var wg sync.WaitGroup
		wg.Go(func() { status.ControlPlanes = controlPlaneStatus(ctx, s) })
		wg.Go(func() { status.Etcd = etcdStatus(ctx, s) })
		wg.Go(func() { status.Warnings = warnings(ctx, s) })
		defer wg.Wait()
	}
	if status.Nodes, err = nodeStatus(ctx, s); err == nil {
		status.Pools, err = poolStatus(ctx, s, status.Nodes)
	}
	return status, err
}

// Recheck is Status for a view that has been open for long: the record may have changed, and a
// host that could not be reached may be back.
func Recheck(ctx context.Context, s *session.Session) (*Status, error) {
	s.RetryUnreachable()
	_ = s.ReadRecord(ctx) // Status says why, if the API is away.
	return Check(ctx, s)
}

func warnings(ctx context.Context, s *session.Session) []string {
	planes := lists.Filter(session.Reached(s.LogIn(ctx, state.ControlPlanes(s.Stored.Spec))), func(h *session.Host) bool { return h.Has.EtcdData })
	certs, err := readCertificates(ctx, planes)
	warnings := certWarnings(certs, time.Now())
	if err != nil {
		warnings = append(warnings, "cannot read the certificates: "+failure.FirstLine(err))
	}
	if s.Stored.Upgrading != nil {
		warnings = append(warnings, "the upgrade to "+s.Stored.Upgrading.String()+" is unfinished; run it again")
	}
	return warnings
}

// Pools returns the pools' part of Status.
func Pools(ctx context.Context, s *session.Session) ([]PoolStatus, error) {
	nodes, err := nodeStatus(ctx, s)
	if err != nil {
		return nil, err
	}
	return poolStatus(ctx, s, nodes)
}

func imageStatus(r *state.ImageRef) *ImageStatus {
	if r == nil {
		return nil
	}
	return &ImageStatus{Name: r.Name, Digest: r.Root.Digest.String()}
}

func controlPlaneStatus(ctx context.Context, s *session.Session) []ControlPlaneStatus {
	planes := state.ControlPlanes(s.Stored.Spec)
	all := make([]ControlPlaneStatus, len(planes))
	var wg sync.WaitGroup
	for i, plane := range planes {
		wg.Go(func() {
			err := s.API.Ready(ctx, session.ApiServerURL(s.Route(ctx, plane)))
			all[i] = ControlPlaneStatus{Node: s.Stored.Member(plane.Address).Node, Address: plane.Address, Ready: err == nil, Problem: failure.FirstLine(err)}
		})
	}
	wg.Wait()
	return all
}

// etcdStatus takes the list of members from any that answers, and each one's health from itself.
func etcdStatus(ctx context.Context, s *session.Session) []EtcdMemberStatus {
	planes := s.LogIn(ctx, state.ControlPlanes(s.Stored.Spec))
	views, errs := make([]*etcd.View, len(planes)), make([]error, len(planes))
	var wg sync.WaitGroup
	for i, h := range planes {
		if errs[i] = h.Has.Err; h.Has.Err == nil {
			wg.Go(func() { views[i], errs[i] = etcd.Ask(ctx, h.Conn) })
		}
	}
	wg.Wait()

	members := map[string]EtcdMemberStatus{}
	for i, h := range planes {
		own := EtcdMemberStatus{Name: s.Stored.Member(h.Address).Node, Unknown: h.Has.Err != nil, Problem: failure.FirstLine(errs[i])}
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

func nodeStatus(ctx context.Context, s *session.Session) ([]NodeStatus, error) {
	var nodes corev1.NodeList
	if err := s.API.List(ctx, &nodes); err != nil {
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
		if address := lists.Find(node.Status.Addresses, func(a *corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); address != nil {
			status.Address = address.Address
		}
		all = append(all, status)
	}
	return all, nil
}

func poolStatus(ctx context.Context, s *session.Session, nodes []NodeStatus) ([]PoolStatus, error) {
	pools, err := s.ListPools(ctx)
	if err != nil {
		return nil, err
	}
	running, err := daemons.List(ctx, s.API)
	if err != nil {
		return nil, err
	}
	all := make([]PoolStatus, len(pools))
	poolOf := map[string]string{}
	for i, pool := range pools {
		all[i] = PoolStatus{Name: pool.Name, Labels: pool.Labels, Daemons: []DaemonStatus{}}
		if s.Stored != nil {
			all[i].Image = imageStatus(s.Stored.Pins(pool.Name).Image)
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
		versions, err := runningVersions(ctx, s, d, poolOf)
		if err != nil {
			return nil, err
		}
		for i, pool := range pools {
			status := DaemonStatus{Name: d.Name, Namespace: d.Namespace, Running: append([]RunningVersion{}, versions[pool.Name]...)}
			if template, err := d.Template(pool); err == nil && template.Spec.NodeSelector[render.Nowhere] != "" && len(status.Running) == 0 {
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
func runningVersions(ctx context.Context, s *session.Session, d daemons.Daemon, poolOf map[string]string) (map[string][]RunningVersion, error) {
	var pods corev1.PodList
	if err := s.API.List(ctx, &pods, client.InNamespace(d.Namespace), client.MatchingLabels{apps.DaemonLabel: d.ID()}, client.HasLabels{apps.RevisionLabel}); err != nil {
		return nil, err
	}
	if d.Spec.TargetRef != nil && d.Base != nil {
		adopted, err := podsOfDaemonSet(ctx, s, client.ObjectKey{Namespace: d.Namespace, Name: d.Spec.TargetRef.Name})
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

func podsOfDaemonSet(ctx context.Context, s *session.Session, key client.ObjectKey) ([]corev1.Pod, error) {
	var set appsv1.DaemonSet
	if err := s.API.Get(ctx, key, &set); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	err := s.API.List(ctx, &pods, client.InNamespace(set.Namespace), client.MatchingLabels(set.Spec.Selector.MatchLabels))
	return lists.Filter(pods.Items, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, &set) }), err
}
