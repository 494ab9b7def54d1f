package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// nodeStore caches the cluster's nodes. Unlike an informer's cache it includes the controller's own
// writes immediately, so a plan (the next step of a daemon's rollouts) never reuses budget that the previous plan has
// spent.
type nodeStore struct {
	client    client.Client
	apiReader client.Reader

	mu    sync.Mutex
	nodes map[string]*cachedNode
	// names are the sorted keys of nodes, or nil after a node was added or removed.
	names []string
	// leaseFreshUntil is, for each node, until when its last Lease renewal shows that it is online.
	leaseFreshUntil map[string]time.Time
	// unconfirmed are the nodes whose last patch may or may not have been applied.
	unconfirmed sets.Set[string]
	// lastChangeNumber counts the changes of nodes that can affect a rollout.
	lastChangeNumber uint64
}

func newNodeStore(c client.Client, apiReader client.Reader) *nodeStore {
	return &nodeStore{client: c, apiReader: apiReader, nodes: map[string]*cachedNode{}, leaseFreshUntil: map[string]time.Time{}, unconfirmed: sets.New[string]()}
}

func isOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

// observe stores a stripped node from the watch, and reports whether the change can affect a plan.
func (s *nodeStore) observe(node *corev1.Node) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes[node.Name] == nil {
		s.nodes[node.Name], s.names = newCachedNode(node, nil), nil
	} else if !s.update(node) {
		return false
	}
	// No plan uses this cachedNode yet, so it can be modified.
	s.lastChangeNumber++
	s.nodes[node.Name].changeNumber = s.lastChangeNumber
	return true
}

// update never adds a node, because the response to a patch may arrive after the node's delete event.
func (s *nodeStore) update(node *corev1.Node) bool {
	old := s.nodes[node.Name]
	if old == nil || isOlder(node.ResourceVersion, old.ResourceVersion) {
		return false
	}
	cached := newCachedNode(node, old)
	s.nodes[node.Name] = cached
	return cached.offline != old.offline || !cached.readyChangedAt.Equal(old.readyChangedAt) || !maps.Equal(old.Labels, node.Labels) ||
		!maps.Equal(old.Annotations, node.Annotations) || !equality.Semantic.DeepEqual(old.Spec.Taints, node.Spec.Taints)
}

func (s *nodeStore) remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.nodes, name)
	s.names = nil
}

// lease is the cached part of a node's Lease.
type lease struct {
	metav1.ObjectMeta
	renewed  time.Time
	duration time.Duration
}

func stripLease(l *coordinationv1.Lease) *lease {
	return &lease{
		ObjectMeta: metav1.ObjectMeta{Name: l.Name, ResourceVersion: l.ResourceVersion},
		renewed:    cmp.Or(l.Spec.RenewTime, &metav1.MicroTime{}).Time,
		duration:   time.Duration(*cmp.Or(l.Spec.LeaseDurationSeconds, new(int32))) * time.Second,
	}
}

// observeLease timestamps a renewal with the controller's clock. The node's clock is used only when a
// Lease is first seen, and then a time in the future is ignored.
func (s *nodeStore) observeLease(old, current *lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A kubelet renews four times in a Lease's duration.
	switch now := time.Now(); {
	case current == nil:
		delete(s.leaseFreshUntil, old.Name)
	case old == nil && current.renewed.Before(now.Add(time.Second)):
		s.leaseFreshUntil[current.Name] = current.renewed.Add(current.duration / 2)
	case old != nil && !old.renewed.Equal(current.renewed):
		s.leaseFreshUntil[current.Name] = now.Add(current.duration / 2)
	}
}

// waitUntilCurrent waits until the store is at least as new as the API server is now. A standby
// replica's watch may have stalled, and missed the previous leader's writes.
func (s *nodeStore) waitUntilCurrent(ctx context.Context) error {
	page := &metav1.PartialObjectMetadataList{}
	for {
		page.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
		if err := s.apiReader.List(ctx, page, client.Limit(500), client.Continue(page.Continue)); err != nil {
			return fmt.Errorf("list nodes: %w", err)
		}
		if err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 5*time.Second, true, func(context.Context) (bool, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			return !slices.ContainsFunc(page.Items, func(current metav1.PartialObjectMetadata) bool {
				return s.nodes[current.Name] == nil || isOlder(s.nodes[current.Name].ResourceVersion, current.ResourceVersion)
			}), nil
		}); err != nil {
			return fmt.Errorf("the watch of nodes lags behind the API server: %w", err)
		}
		if page.Continue == "" {
			return nil
		}
	}
}

// snapshot returns every node, sorted by name, in two forms: as planner input without pods, and as
// the cached objects, which a patch needs. adopted is whether the daemon has adopted a DaemonSet.
func (s *nodeStore) snapshot(ctx context.Context, daemonID string, adopted bool) ([]rollout.Node, []*cachedNode, error) {
	if err := s.refreshUnconfirmed(ctx); err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names == nil {
		s.names = slices.Sorted(maps.Keys(s.nodes))
	}
	nodes, cachedNodes := make([]rollout.Node, len(s.names)), make([]*cachedNode, len(s.names))
	request := v1alpha1.RequestAnnotationPrefix + daemonID
	for i, name := range s.names {
		cached := s.nodes[name]
		cachedNodes[i] = cached
		nodes[i] = rollout.Node{
			Name: name, Labels: cached.Labels, Taints: cached.Spec.Taints,
			Offline: cached.offline, ReadyChangedAt: cached.readyChangedAt, LeaseFreshUntil: s.leaseFreshUntil[name],
			RequestedRevision: cached.Annotations[request], State: cached.daemonRolloutState(daemonID, adopted),
		}
		// An active PoolRun blocks the node's update, as the active move of another daemon in the sequence does.
		if run := cached.Labels[v1alpha1.ActivePoolRunLabel]; run != "" {
			nodes[i].OtherDaemonMove = rollout.OtherDaemonMove{Status: rollout.MoveActive, PoolRun: run}
		}
	}
	return nodes, cachedNodes, nil
}

// refreshUnconfirmed reads the nodes whose last patch may or may not have been applied.
func (s *nodeStore) refreshUnconfirmed(ctx context.Context) error {
	s.mu.Lock()
	names := s.unconfirmed.UnsortedList()
	s.mu.Unlock()
	for _, name := range names {
		var node corev1.Node
		if err := s.apiReader.Get(ctx, client.ObjectKey{Name: name}, &node); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("read node %s: %w", name, err)
		}
		s.mu.Lock()
		s.update(StripNode(&node))
		s.unconfirmed.Delete(name)
		s.mu.Unlock()
	}
	return nil
}

// nodePatch is a merge patch of a node's metadata. A nil value removes a key.
type nodePatch struct {
	// ResourceVersion, if set, makes the patch fail on a node that has changed since.
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

// patch changes a node. It does nothing if the node has changed or was deleted, which the next plan will see.
func (s *nodeStore) patch(ctx context.Context, name string, change nodePatch) error {
	data, err := json.Marshal(map[string]nodePatch{"metadata": change})
	if err != nil {
		return err
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	err = s.client.Patch(ctx, node, client.RawPatch(types.MergePatchType, data))

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.update(StripNode(node))
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		s.unconfirmed.Insert(name)
		return fmt.Errorf("label node %s: %w", name, err)
	}
	return nil
}
