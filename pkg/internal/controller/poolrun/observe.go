package poolrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/daemon"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pods"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

var errStaleCache = errors.New("the cache of NodeRuns lags behind the API server")

// observation is the input of a plan, and the objects behind it. Those from the cache must not be modified.
type observation struct {
	rollout.RunsInput
	nodes map[string]*corev1.Node
	// nodeRuns and pods are by their own names.
	nodeRuns map[string]*v1alpha1.NodeRun
	pods     map[string]*corev1.Pod
	// yurtNodeImage has the yurt-node of the cluster's image, which also works on a host with older programs.
	yurtNodeImage string
}

// latestNodeRun returns nil for a node that no run has started.
func (o *observation) latestNodeRun(node string) (latest *v1alpha1.NodeRun) {
	for _, run := range o.Runs {
		if nodeRun := o.nodeRuns[run.NodeRunName(node)]; nodeRun != nil && (latest == nil || !nodeRun.Status.Since.Before(&latest.Status.Since)) {
			latest = nodeRun
		}
	}
	return latest
}

func byName[T any, P interface {
	*T
	client.Object
}](items []T) map[string]P {
	named := make(map[string]P, len(items))
	for i := range items {
		named[P(&items[i]).GetName()] = &items[i]
	}
	return named
}

func (r *reconciler) observe(ctx context.Context, now time.Time) (*observation, error) {
	var (
		runs    v1alpha1.PoolRunList
		nodes   corev1.NodeList
		runPods corev1.PodList
	)
	if err := errors.Join(
		r.apiReader.List(ctx, &runs), // Not from the cache, so that stopping a run takes effect at once.
		r.client.List(ctx, &nodes, client.UnsafeDisableDeepCopy),
		r.apiReader.List(ctx, &runPods, client.InNamespace(v1alpha1.PoolRunNamespace), client.HasLabels{v1alpha1.PoolRunLabel}),
	); err != nil {
		return nil, err
	}
	o := &observation{RunsInput: rollout.RunsInput{LeaderSince: r.leaderSince()}, nodes: byName(nodes.Items), pods: byName(runPods.Items)}
	runs.Items = slices.DeleteFunc(runs.Items, func(run v1alpha1.PoolRun) bool { return run.DeletionTimestamp != nil })
	if len(runs.Items) == 0 {
		return o, nil
	}
	slices.SortStableFunc(runs.Items, func(a, b v1alpha1.PoolRun) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if err := r.observeRuns(ctx, o, runs.Items); err != nil {
		return nil, err
	}
	var err error
	o.ClusterLocked, err = r.clusterLock.isHeld(ctx, r.apiReader, now)
	return o, errors.Join(err, r.observePools(ctx, o), r.observeNodes(ctx, o))
}

// observeRuns reads the active NodeRuns from the API server, and trusts the cache for the others only if it agrees on
// those. Otherwise it may have missed a start or a failure.
func (r *reconciler) observeRuns(ctx context.Context, o *observation, runs []v1alpha1.PoolRun) error {
	var cached, active v1alpha1.NodeRunList
	if err := errors.Join(r.client.List(ctx, &cached, client.UnsafeDisableDeepCopy), r.apiReader.List(ctx, &active, client.HasLabels{v1alpha1.ActivePoolRunLabel})); err != nil {
		return err
	}
	cachedActive := lists.Filter(cached.Items, func(n v1alpha1.NodeRun) bool { return metav1.HasLabel(n.ObjectMeta, v1alpha1.ActivePoolRunLabel) })
	if !maps.EqualFunc(byName(cachedActive), byName(active.Items), func(a, b *v1alpha1.NodeRun) bool { return a.ResourceVersion == b.ResourceVersion }) {
		return errStaleCache
	}
	o.nodeRuns = byName(cached.Items)
	maps.Copy(o.nodeRuns, byName(active.Items))
	for i := range runs {
		run := rollout.Run{PoolRun: &runs[i], Started: map[string]v1alpha1.NodeRunStatus{}}
		for _, nodeRun := range o.nodeRuns {
			if metav1.IsControlledBy(nodeRun, run.PoolRun) {
				run.Started[nodeRun.Status.Node] = nodeRun.Status
			}
		}
		o.Runs = append(o.Runs, run)
	}
	return nil
}

// observePools takes budgets and windows from the daemon that upgrades the nodes' programs, which has the rollout policy.
func (r *reconciler) observePools(ctx context.Context, o *observation) error {
	var nodePools openyurt.NodePoolList
	programs := daemons.NewReference(metav1.NamespaceSystem, nodeconfig.ProgramsDaemon)
	if err := errors.Join(r.client.List(ctx, &nodePools, client.UnsafeDisableDeepCopy), r.client.Get(ctx, client.ObjectKeyFromObject(programs), programs.UnitedDaemonSet)); err != nil {
		return err
	}
	template := cmp.Or(programs.Spec.Template, &corev1.PodTemplateSpec{})
	if len(template.Spec.InitContainers) == 0 {
		return fmt.Errorf("the daemon %s has no init container, whose image runs scripts: run yurtadm apply", programs.Key())
	}
	pools := byName(nodePools.Items)
	o.yurtNodeImage = template.Spec.InitContainers[0].Image
	o.Pool = func(name string) rollout.RunPool {
		pool := cmp.Or(pools[name], &openyurt.NodePool{})
		return rollout.RunPool{
			AllowsRemoteShell: pool.Annotations[nodeconfig.RemoteShellAnnotation] == "true",
			Strategy:          &programs.Spec.Strategy, SubsetStrategy: programs.Subset(daemons.Pool{Name: name, Labels: pool.Labels}).Strategy,
		}
	}
	return nil
}

func (r *reconciler) observeNodes(ctx context.Context, o *observation) error {
	var etcdPods corev1.PodList
	if err := r.apiReader.List(ctx, &etcdPods, client.InNamespace(metav1.NamespaceSystem), client.MatchingLabels{"component": "etcd", "tier": "control-plane"}); err != nil {
		return err
	}
	etcdPodsByName := byName(etcdPods.Items)
	for _, name := range slices.Sorted(maps.Keys(o.nodes)) {
		node := o.nodes[name]
		observed := rollout.RunNode{
			Name: name, Pool: node.Labels[openyurt.NodePoolLabel], Site: node.Labels[nodeconfig.SiteLabel], BootID: node.Status.NodeInfo.BootID,
			Created: node.CreationTimestamp.Time, Moving: daemon.IsMoving(node), ControlPlane: metav1.HasLabel(node.ObjectMeta, controlPlaneLabel),
		}
		observed.ReadyChangedAt, observed.LeaseFreshUntil = r.liveness(name)
		observed.Ready = slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		if etcdPod := etcdPodsByName["etcd-"+name]; etcdPod != nil {
			observed.EtcdReady = pods.Observe(etcdPod).Ready
		}
		if err := r.observeActiveNode(ctx, o, &observed); err != nil {
			return err
		}
		o.Nodes = append(o.Nodes, observed)
	}
	return nil
}

func (r *reconciler) observeActiveNode(ctx context.Context, o *observation, node *rollout.RunNode) (err error) {
	for _, run := range o.Runs {
		switch status := run.Started[node.Name]; {
		case status.Phase == v1alpha1.NodeRunVerifying:
			node.UnreadyWorkloads, err = r.unreadyWorkloads(ctx, node.Name)
			return err
		case needsPod(status):
			node.Pod = observePod(o.pods[podName(run.PoolRun, status)])
			return nil
		}
	}
	return nil
}

// unreadyWorkloads names a pod by its owner, so that it keeps its name if it is replaced during a reboot.
func (r *reconciler) unreadyWorkloads(ctx context.Context, node string) (names []string, err error) {
	var onNode corev1.PodList
	if err := r.apiReader.List(ctx, &onNode, client.MatchingFields{"spec.nodeName": node}); err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", node, err)
	}
	for i := range onNode.Items {
		pod := &onNode.Items[i]
		if observed := pods.Observe(pod); observed.Ready || observed.Terminating || !runsForever(pod) {
			continue
		}
		name := pod.Name
		if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind != "Node" { // A Node owns all its static pods.
			name = strings.ToLower(owner.Kind) + "/" + owner.Name
		}
		names = append(names, pod.Namespace+"/"+name)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// runsForever is false for the pods of Jobs and of PoolRuns, and for those that were evicted.
func runsForever(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
}
