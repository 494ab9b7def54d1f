package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// ListPools returns the pools, sorted by name: each NodePool, and each pool that exists only as a node label.
func (s *Session) ListPools(ctx context.Context) ([]daemons.Pool, error) {
	var objects openyurt.NodePoolList
	if err := s.API.List(ctx, &objects); err != nil && !kube.IsNotFoundOrNoMatch(err) {
		return nil, err
	}
	var pools []daemons.Pool
	var known []string
	for _, object := range objects.Items {
		pools, known = append(pools, daemons.Pool{Name: object.Name, Labels: object.Labels}), append(known, object.Name)
	}
	selector := openyurt.NodePoolLabel
	if len(known) > 0 {
		selector += fmt.Sprintf(",%s notin (%s)", openyurt.NodePoolLabel, strings.Join(known, ","))
	}
	var withoutNodePool corev1.NodeList
	if err := s.API.List(ctx, &withoutNodePool, &client.ListOptions{Raw: &metav1.ListOptions{LabelSelector: selector}}); err != nil {
		return nil, err
	}
	for _, node := range withoutNodePool.Items {
		if name := node.Labels[openyurt.NodePoolLabel]; name != "" {
			pools = append(pools, daemons.Pool{Name: name})
		}
	}
	slices.SortFunc(pools, func(a, b daemons.Pool) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(pools, func(a, b daemons.Pool) bool { return a.Name == b.Name }), nil
}

// FindPool returns a pool, or an error that lists the existing pools.
func (s *Session) FindPool(ctx context.Context, name string) (daemons.Pool, error) {
	pools, err := s.ListPools(ctx)
	if err != nil {
		return daemons.Pool{}, err
	}
	return FindPoolIn(pools, name)
}

// FindPoolIn is FindPool for a list of pools that was already read.
func FindPoolIn(pools []daemons.Pool, name string) (daemons.Pool, error) {
	if pool := lists.Find(pools, func(pool *daemons.Pool) bool { return pool.Name == name }); pool != nil {
		return *pool, nil
	}
	names := lists.Map(pools, func(pool daemons.Pool) string { return pool.Name })
	if len(names) == 0 {
		return daemons.Pool{}, fmt.Errorf("pool %q not found, and the cluster has no pools\ncreate one with yurtadm join --pool", name)
	}
	return daemons.Pool{}, fmt.Errorf("pool %q not found\nthe pools are: %s", name, ui.JoinTruncated(names))
}

// PoolNodes returns the Nodes that have a pool's label.
func (s *Session) PoolNodes(ctx context.Context, pool string) ([]corev1.Node, error) {
	var nodes corev1.NodeList
	err := s.API.List(ctx, &nodes, client.MatchingLabels{openyurt.NodePoolLabel: pool})
	return nodes.Items, err
}

// NodesByPool returns the Nodes of at least these pools, or of all pools if none is given, with one request.
func (s *Session) NodesByPool(ctx context.Context, pools ...string) (map[string][]corev1.Node, error) {
	var inPools client.ListOption = client.HasLabels{openyurt.NodePoolLabel}
	if len(pools) == 1 {
		inPools = client.MatchingLabels{openyurt.NodePoolLabel: pools[0]}
	}
	var nodes corev1.NodeList
	err := s.API.List(ctx, &nodes, inPools)
	return GroupByPool(nodes.Items), err
}

// GroupByPool returns nodes by the name of their pool.
func GroupByPool(nodes []corev1.Node) map[string][]corev1.Node {
	return lists.GroupBy(nodes, func(node corev1.Node) string { return node.Labels[openyurt.NodePoolLabel] })
}

// FindNode returns a Node, or an error with the next step.
func (s *Session) FindNode(ctx context.Context, name string) (*corev1.Node, error) {
	node := &corev1.Node{}
	err := s.API.Get(ctx, client.ObjectKey{Name: name}, node)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("node %q not found\nlist the nodes with yurtadm status", name)
	}
	return node, err
}

// StableReleaseOfPool returns the release (kubelet, containerd and so on) in the pool's stable revision of the daemon
// "programs". A node that joins during a rollout starts with that release, and is upgraded with the other nodes.
func (s *Session) StableReleaseOfPool(ctx context.Context, pool daemons.Pool) (release.MultiArch, error) {
	d := daemons.NewReference(metav1.NamespaceSystem, nodeconfig.ProgramsDaemon)
	if err := d.Refresh(ctx, s.API); err != nil {
		return release.MultiArch{}, err
	}
	if err := d.ReadPoolStatuses(ctx, s.API, pool); err != nil {
		return release.MultiArch{}, err
	}
	template, err := d.Template(pool)
	if status := d.SubsetStatus(pool); status != nil && status.StableRevision != "" {
		var stable appsv1.ControllerRevision
		if err = s.API.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: d.Name + "-" + status.StableRevision}, &stable); err == nil {
			template, err = apps.RevisionTemplate(&stable)
		}
	}
	if err != nil {
		return release.MultiArch{}, err
	}
	for _, container := range template.Spec.InitContainers {
		if variable := lists.Find(container.Env, func(v *corev1.EnvVar) bool { return v.Name == release.EnvVar }); variable != nil {
			return release.Parse[release.MultiArch]([]byte(variable.Value))
		}
	}
	return release.MultiArch{}, errors.New("the daemon " + render.ProgramsDaemonKey + " specifies no programs\nrepair it with yurtadm upgrade --pool " + pool.Name + " --unpin")
}

// ReadSharedConfig returns the configuration that is the same on all nodes, from the cluster's ConfigMap.
func (s *Session) ReadSharedConfig(ctx context.Context) (shared state.SharedNodeConfig, err error) {
	stored := &corev1.ConfigMap{ObjectMeta: render.KubeSystemMeta(nodeconfig.NodesConfigMap)}
	if err := s.API.Get(ctx, client.ObjectKeyFromObject(stored), stored); apierrors.IsNotFound(err) {
		return shared, errors.New("this command requires a cluster created by yurtadm, but ConfigMap kube-system/" + stored.Name + " was not found")
	} else if err != nil {
		return shared, err
	}
	if err := yaml.Unmarshal([]byte(stored.Data[nodeconfig.ClusterKey]), &shared); err != nil {
		return shared, fmt.Errorf("ConfigMap kube-system/%s is invalid: %w\nrun yurtadm apply to repair it", stored.Name, err)
	}
	if shared.APIVersion != nodeconfig.APIVersion {
		return shared, fmt.Errorf("the cluster's node configuration has format %q, but this yurtadm supports %q\nuse the yurtadm version that created the cluster", shared.APIVersion, nodeconfig.APIVersion)
	}
	return shared, nil
}

// PublishedCACertHash returns the hash of the CA certificate that the cluster publishes for its pods.
func (s *Session) PublishedCACertHash(ctx context.Context) (string, error) {
	var rootCA corev1.ConfigMap
	if err := s.API.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "kube-root-ca.crt"}, &rootCA); err != nil {
		return "", err
	}
	return state.HashCACert([]byte(rootCA.Data[corev1.ServiceAccountRootCAKey]))
}
