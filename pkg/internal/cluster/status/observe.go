package status

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// observed is the input of all checks.
type observed struct {
	now time.Time
	// record is nil for a cluster that yurtadm did not create, and if it was deleted or cannot be read.
	record        *state.Record
	recordDeleted bool
	// unreadableHistory is nil if the history is intact, or could not be fetched.
	unreadableHistory *history.UnreadableError

	// nodesListed distinguishes a cluster without nodes from a failed list request.
	nodesListed    bool
	nodes          []corev1.Node
	pools          []daemons.Pool
	daemons        []daemons.Daemon
	applications   []poolapps.Application
	pods           []corev1.Pod
	services       []corev1.Service
	pendingPVCs    []corev1.PersistentVolumeClaim
	storageClasses []storagev1.StorageClass
	localVolumes   []session.LocalVolume
	// networkPolicies is empty if the user has turned enforcement off.
	networkPolicies []networkingv1.NetworkPolicy
	// poolRollouts are those that a subset names. poolRolloutsRead distinguishes a missing one from a failed request.
	poolRollouts     []apps.PoolRollout
	poolRolloutsRead bool
	poolRuns         []apps.PoolRun
	// kubeletStarts has the start times, by node name.
	kubeletStarts map[string][]time.Time
	// missingObjects are the objects of the spec and its images that do not exist in the cluster.
	missingObjects kube.Objects
	// helmReleases are those of the installed applications, by name.
	helmReleases map[string]helm.Release
	// retired is nil if it could not be found out.
	retired *retired.Result

	// hostsSkipped is set for a user who works without SSH.
	hostsSkipped   bool
	hosts          []observedHost
	imageStores    []observedImageStore
	apiServers     []ControlPlaneStatus
	etcdMembers    []EtcdMemberStatus
	etcdDatabases  map[string]etcd.Database
	etcdOutOfSpace bool
	certificates   []Certificate

	// failedChecks has a finding for each thing that could not be observed.
	failedChecks   []Finding
	failedChecksMu sync.Mutex
}

// observe queries the API and the hosts in parallel. It returns an error only if the API is unreachable.
func observe(ctx context.Context, s *session.Session) (*observed, error) {
	o := &observed{record: s.StoredRecord}
	err := o.listNodes(ctx, s)
	o.addCheckFailure("the nodes", err)
	if apierrors.IsForbidden(err) {
		err = nil
	}
	apiReachable := err == nil

	var wg sync.WaitGroup
	if apiReachable {
		wg.Go(func() { o.addCheckFailure("the pools", o.listPools(ctx, s)) })
		wg.Go(func() { o.observePods(ctx, s) })
		wg.Go(func() { o.addCheckFailure("the PersistentVolumeClaims", o.listStorage(ctx, s)) })
		wg.Go(func() { o.addCheckFailure("the Services", o.listServices(ctx, s)) })
		wg.Go(func() { o.addCheckFailure("the kubelets' events", o.listKubeletStarts(ctx, s)) })
		wg.Go(func() { o.observeClusterRecord(ctx, s) })
		wg.Go(func() { o.addCheckFailure("the PoolRuns", o.listPoolRuns(ctx, s)) })
		wg.Go(func() { o.observeHistory(ctx, s) })
	}
	if o.record != nil {
		wg.Go(func() { o.apiServers = observeAPIServers(ctx, s) })
		wg.Go(func() {
			hosts := s.LogIn(ctx, o.hostsToInspect())
			controlPlanes := session.ControlPlanes(hosts)
			installed := s.FilterInstalledControlPlanes(controlPlanes)
			var store image.Blobs
			if len(installed) > 0 {
				store = session.StoreBlobs(installed)
			} else if api := s.ManagementInsteadOfSSH(ctx); api != nil {
				store, o.hostsSkipped = api, len(session.Reachable(hosts)) == 0
			}
			if !o.hostsSkipped {
				wg.Go(func() { o.observeEtcd(ctx, controlPlanes) })
				wg.Go(func() { o.observeHosts(ctx, s, hosts) })
				wg.Go(func() { o.observeImageStores(ctx, installed) })
			}
			if apiReachable {
				o.addCheckFailure("the objects of the cluster's image", o.findMissing(ctx, s, store))
			}
		})
	}
	wg.Wait()
	slices.SortFunc(o.failedChecks, func(a, b Finding) int { return cmp.Compare(a.Cause, b.Cause) })
	return o, err
}

// addCheckFailure adds a finding for a check that could not be run, if err is not nil.
func (o *observed) addCheckFailure(what string, err error) {
	if err != nil {
		o.failedChecksMu.Lock()
		defer o.failedChecksMu.Unlock()
		o.failedChecks = append(o.failedChecks, newCheckFailedFinding(what, err))
	}
}

// listNodes also sets the time, so that a slow login does not make the listed states seem older.
func (o *observed) listNodes(ctx context.Context, s *session.Session) error {
	var list corev1.NodeList
	err := s.API.List(ctx, &list)
	o.now, o.nodes, o.nodesListed = time.Now(), list.Items, err == nil
	return err
}

func (o *observed) listPools(ctx context.Context, s *session.Session) (err error) {
	o.pools, err = s.ListPools(ctx)
	return err
}

func (o *observed) observePods(ctx context.Context, s *session.Session) {
	var wg sync.WaitGroup
	wg.Go(func() { o.addCheckFailure("the daemons", o.listDaemons(ctx, s)) })
	var list corev1.PodList
	err := s.API.List(ctx, &list)
	wg.Wait()
	o.pods = list.Items
	o.addCheckFailure("the NetworkPolicies", o.listNetworkPolicies(ctx, s))
	if o.addCheckFailure("the pods", err); apierrors.IsForbidden(err) {
		_ = o.listDaemonPods(ctx, s) // The user may be allowed to list pods in the daemons' namespaces. The failure is already reported above.
	}
}

func (o *observed) listDaemons(ctx context.Context, s *session.Session) (err error) {
	var applications sync.WaitGroup
	applications.Go(func() { o.addCheckFailure("the per-pool applications", o.listApplications(ctx, s)) })
	o.daemons, err = daemons.ListWithStatus(ctx, s.API)
	if applications.Wait(); err == nil {
		o.poolRollouts, err = daemons.ReadPoolRollouts(ctx, s.API, daemons.PoolRolloutNames(o.daemons).Union(poolapps.PoolRolloutNames(o.applications)))
	}
	o.poolRolloutsRead = err == nil
	return err
}

func (o *observed) listApplications(ctx context.Context, s *session.Session) (err error) {
	o.applications, err = poolapps.List(ctx, s.API)
	return err
}

// listDaemonPods lists the pods of each namespace that has a daemon.
func (o *observed) listDaemonPods(ctx context.Context, s *session.Session) error {
	for _, namespace := range slices.Compact(lists.Map(o.daemons, func(d daemons.Daemon) string { return d.Namespace })) {
		var list corev1.PodList
		if err := s.API.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return err
		}
		o.pods = append(o.pods, list.Items...)
	}
	return nil
}

func (o *observed) nodesByName() map[string]*corev1.Node {
	byName := make(map[string]*corev1.Node, len(o.nodes))
	for i := range o.nodes {
		byName[o.nodes[i].Name] = &o.nodes[i]
	}
	return byName
}
