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

// ListPools returns the pools by name: each NodePool, and each name that only nodes' labels give.
func (s *Session) ListPools(ctx context.Context) ([]daemons.Pool, error) {
	var objects openyurt.NodePoolList
	if err := s.API.List(ctx, &objects); err != nil && !kube.IsAbsent(err) {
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
	var strays corev1.NodeList
	if err := s.API.List(ctx, &strays, &client.ListOptions{Raw: &metav1.ListOptions{LabelSelector: selector}}); err != nil {
		return nil, err
	}
	for _, node := range strays.Items {
		if name := node.Labels[openyurt.NodePoolLabel]; name != "" {
			pools = append(pools, daemons.Pool{Name: name})
		}
	}
	slices.SortFunc(pools, func(a, b daemons.Pool) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(pools, func(a, b daemons.Pool) bool { return a.Name == b.Name }), nil
}

// FindPool returns a pool, or an error that lists the others.
func (s *Session) FindPool(ctx context.Context, name string) (daemons.Pool, error) {
	pools, err := s.ListPools(ctx)
	if err != nil {
		return daemons.Pool{}, err
	}
	return PoolNamed(pools, name)
}

// PoolNamed is FindPool among pools that are already listed.
func PoolNamed(pools []daemons.Pool, name string) (daemons.Pool, error) {
	var names []string
	for _, pool := range pools {
		if pool.Name == name {
			return pool, nil
		}
		names = append(names, pool.Name)
	}
	if len(names) == 0 {
		return daemons.Pool{}, fmt.Errorf("there is no pool %q, nor any other\nyurtadm join --pool makes one", name)
	}
	return daemons.Pool{}, fmt.Errorf("there is no pool %q\nthe pools are: %s", name, ui.Some(names))
}

// PoolNodes returns the Nodes that have a pool's label.
func (s *Session) PoolNodes(ctx context.Context, pool string) ([]corev1.Node, error) {
	var nodes corev1.NodeList
	err := s.API.List(ctx, &nodes, client.MatchingLabels{openyurt.NodePoolLabel: pool})
	return nodes.Items, err
}

// FindNode returns a Node, or an error with the next step.
func (s *Session) FindNode(ctx context.Context, name string) (*corev1.Node, error) {
	node := &corev1.Node{}
	err := s.API.Get(ctx, client.ObjectKey{Name: name}, node)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no node %q\nyurtadm status lists them", name)
	}
	return node, err
}

// PoolOffer returns the programs that have last proved themselves in a pool. A node that joins in
// mid-rollout starts on those, and moves with the others.
func (s *Session) PoolOffer(ctx context.Context, pool daemons.Pool) (release.Offer, error) {
	d := daemons.Ref(metav1.NamespaceSystem, nodeconfig.ProgramsDaemon)
	if err := d.Refresh(ctx, s.API); err != nil {
		return release.Offer{}, err
	}
	template, err := d.Template(pool)
	if status := d.Progress(pool); status != nil && status.StableRevision != "" {
		var stable appsv1.ControllerRevision
		if err = s.API.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: d.Name + "-" + status.StableRevision}, &stable); err == nil {
			template, err = apps.RevisionTemplate(&stable)
		}
	}
	if err != nil {
		return release.Offer{}, err
	}
	for _, container := range template.Spec.InitContainers {
		if variable := lists.Find(container.Env, func(v *corev1.EnvVar) bool { return v.Name == release.Variable }); variable != nil {
			return release.Parse[release.Offer]([]byte(variable.Value))
		}
	}
	return release.Offer{}, errors.New("the daemon " + render.ProgramsKey + " names no programs\nmend it with yurtadm upgrade --pool " + pool.Name + " --unpin")
}

// ReadShared returns what the cluster tells its nodes about itself.
func (s *Session) ReadShared(ctx context.Context) (shared state.Shared, err error) {
	stored := &corev1.ConfigMap{ObjectMeta: render.SystemObject(nodeconfig.NodesConfigMap)}
	if err := s.API.Get(ctx, client.ObjectKeyFromObject(stored), stored); apierrors.IsNotFound(err) {
		return shared, errors.New("this needs a cluster that yurtadm made, and this one has no ConfigMap kube-system/" + stored.Name)
	} else if err != nil {
		return shared, err
	}
	if err := yaml.Unmarshal([]byte(stored.Data[nodeconfig.ClusterKey]), &shared); err != nil {
		return shared, fmt.Errorf("the ConfigMap kube-system/%s is damaged: %w\nyurtadm apply mends it", stored.Name, err)
	}
	if shared.APIVersion != nodeconfig.APIVersion {
		return shared, fmt.Errorf("the cluster describes itself in the format %q, and this yurtadm reads %q\nuse the yurtadm that made the cluster", shared.APIVersion, nodeconfig.APIVersion)
	}
	return shared, nil
}

// PublishedCACertHash returns the hash of the CA that the cluster gives its pods.
func (s *Session) PublishedCACertHash(ctx context.Context) (string, error) {
	var published corev1.ConfigMap
	if err := s.API.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "kube-root-ca.crt"}, &published); err != nil {
		return "", err
	}
	return state.HashCACert([]byte(published.Data[corev1.ServiceAccountRootCAKey]))
}
