package status

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// observed is all that the checks look at.
type observed struct {
	now time.Time
	// record is nil for a cluster that yurtadm did not make, and if it is deleted or forbidden.
	record        *state.Record
	recordDeleted bool

	// nodesListed tells a cluster with no nodes from a list that failed.
	nodesListed bool
	nodes       []corev1.Node
	pools       []daemons.Pool
	daemons     []daemons.Daemon
	pods        []corev1.Pod
	claims      []corev1.PersistentVolumeClaim
	classes     []storagev1.StorageClass
	// kubeletStarts has the times by node.
	kubeletStarts map[string][]time.Time
	// missing are the objects of the spec and its images that the API lacks.
	missing kube.Objects

	hosts        []observedHost
	stores       []observedStore
	apiServers   []ControlPlaneStatus
	etcdMembers  []EtcdMemberStatus
	databases    map[string]etcd.Database
	noSpace      bool
	certificates []Certificate

	// failed has a finding for each thing that could not be observed.
	failed   []Finding
	failedMu sync.Mutex
}

// observe asks the API and the hosts side by side. The error is that of an API that does not answer.
func observe(ctx context.Context, s *session.Session) (*observed, error) {
	o := &observed{record: s.Stored}
	err := o.listNodes(ctx, s)
	o.try("the nodes", err)
	if apierrors.IsForbidden(err) {
		err = nil
	}
	apiAnswers := err == nil

	var wg sync.WaitGroup
	if apiAnswers {
		wg.Go(func() { o.try("the pools", o.listPools(ctx, s)) })
		wg.Go(func() { o.observePods(ctx, s) })
		wg.Go(func() { o.try("the PersistentVolumeClaims", o.listPendingClaims(ctx, s)) })
		wg.Go(func() { o.try("the kubelets' events", o.listKubeletStarts(ctx, s)) })
		wg.Go(func() { o.observeRecord(ctx, s) })
	}
	if o.record != nil {
		wg.Go(func() { o.apiServers = askAPIServers(ctx, s) })
		wg.Go(func() {
			hosts := s.LogIn(ctx, o.hostsToAsk())
			planes := session.ControlPlanes(hosts)
			wg.Go(func() { o.askEtcd(ctx, planes) })
			wg.Go(func() { o.observeHosts(ctx, s, hosts) })
			wg.Go(func() { o.observeStores(ctx, s.Installed(planes)) })
			if apiAnswers {
				o.try("the objects of the cluster's image", o.findMissing(ctx, s, s.Installed(planes)))
			}
		})
	}
	wg.Wait()
	slices.SortFunc(o.failed, func(a, b Finding) int { return cmp.Compare(a.Cause, b.Cause) })
	return o, err
}

// try notes a check that cannot be made, if err is set.
func (o *observed) try(what string, err error) {
	if err != nil {
		o.failedMu.Lock()
		defer o.failedMu.Unlock()
		o.failed = append(o.failed, checkFailed(what, err))
	}
}

// listNodes also sets the time, so that a slow login does not age what was listed before it.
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
	var err error
	o.daemons, err = daemons.List(ctx, s.API)
	o.try("the daemons", err)

	var list corev1.PodList
	err = s.API.List(ctx, &list)
	o.pods = list.Items
	if o.try("the pods", err); apierrors.IsForbidden(err) {
		_ = o.listDaemonPods(ctx, s) // The user may have rights in those namespaces. If not, that is reported above.
	}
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
