package status

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// Pools returns the pools' part of a Status, using only the API. Without the cluster record, no pool has an image.
func Pools(ctx context.Context, s *session.Session) (_ []PoolStatus, err error) {
	o := &observed{record: s.StoredRecord}
	if err := o.listNodes(ctx, s); err != nil {
		return nil, err
	}
	if err := o.listPools(ctx, s); err != nil {
		return nil, err
	}
	if o.daemons, err = daemons.ListWithStatus(ctx, s.API); err != nil {
		return nil, err
	}
	if err := o.listApplications(ctx, s); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	if err := o.listDaemonPods(ctx, s); err != nil {
		return nil, err
	}
	return o.poolStatus(), nil
}

func imageStatus(ref *state.ImageRef) *ImageStatus {
	if ref == nil {
		return nil
	}
	return &ImageStatus{Name: ref.Name, Digest: ref.Root.Digest.String()}
}

func (o *observed) poolStatus() []PoolStatus {
	nodes, total, ready := o.nodesByName(), map[string]int{}, map[string]int{}
	for _, node := range nodes {
		if total[poolOf(node)]++; isReady(node) {
			ready[poolOf(node)]++
		}
	}
	versions := lists.Map(o.daemons, func(d daemons.Daemon) map[string][]RunningVersion { return runningVersions(o.podsOf(d), nodes) })
	all, disabled := []PoolStatus{}, map[daemons.PoolClass]bool{}
	for _, pool := range o.pools {
		var pins state.PinnedVersions
		if o.record != nil {
			pins = o.record.PinnedVersions(pool.Name)
		}
		row := PoolStatus{Name: pool.Name, Labels: pool.Labels, Image: imageStatus(pins.Image), Nodes: total[pool.Name], Ready: ready[pool.Name], Daemons: []DaemonStatus{}}
		for i, d := range o.daemons {
			inPool := DaemonStatus{
				Name: d.Name, Namespace: d.Namespace, OwnVersion: slices.Contains(pins.Daemons, d.Key()),
				Running: append([]RunningVersion{}, versions[i][pool.Name]...),
			}
			if len(inPool.Running) == 0 && isDisabledInPool(d, pool, disabled) {
				continue
			}
			if progress := d.SubsetStatus(pool); progress != nil {
				inPool.Version, inPool.Phase = progress.TargetVersion, progress.Phase
			}
			row.Daemons = append(row.Daemons, inPool)
		}
		for _, application := range o.applications {
			if release := application.Releases[pool.Name]; release != nil && (release.TargetRevision != apps.NoRevision || application.IsInstalled(pool.Name)) {
				// OwnVersion means a version override. pins.Daemons also lists the applications that have one.
				row.Applications = append(row.Applications, ApplicationStatus{
					Name: application.Name, Namespace: release.Namespace, Version: release.TargetVersion, Phase: release.Phase,
					Installed: rollout.VersionOf(&application.Spec, release.Installed.Revision), OwnVersion: slices.Contains(pins.Daemons, application.Key()),
				})
			}
		}
		all = append(all, row)
	}
	return all
}

// isDisabledInPool reports whether a daemon comes only from another pool's image, and so does not run in this pool.
// known caches the results.
func isDisabledInPool(d daemons.Daemon, pool daemons.Pool, known map[daemons.PoolClass]bool) bool {
	class := d.ClassOf(pool)
	if _, cached := known[class]; !cached {
		template, err := d.Template(pool)
		known[class] = err == nil && render.RunsNowhere(template)
	}
	return known[class]
}

// podsOf includes the pods of a DaemonSet that the daemon adopts.
func (o *observed) podsOf(d daemons.Daemon) (pods []*corev1.Pod) {
	id := d.ID()
	for i := range o.pods {
		pod := &o.pods[i]
		own := pod.Labels[apps.DaemonLabel] == id && metav1.HasLabel(pod.ObjectMeta, apps.RevisionLabel)
		if pod.Namespace == d.Namespace && (own || d.Spec.TargetRef != nil && daemonSetOf(pod) == d.Spec.TargetRef.Name) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// runningVersions counts pods by pool and version.
func runningVersions(pods []*corev1.Pod, nodes map[string]*corev1.Node) map[string][]RunningVersion {
	byPool := map[string][]RunningVersion{}
	for _, pod := range pods {
		node := nodes[pod.Spec.NodeName]
		if node == nil {
			continue
		}
		pool, version := poolOf(node), apps.Version(&corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec})
		at, found := slices.BinarySearchFunc(byPool[pool], version, func(v RunningVersion, version string) int { return cmp.Compare(v.Version, version) })
		if !found {
			byPool[pool] = slices.Insert(byPool[pool], at, RunningVersion{Version: version})
		}
		if byPool[pool][at].Pods++; kube.CheckPodReady(pod) == nil {
			byPool[pool][at].Ready++
		}
	}
	return byPool
}
