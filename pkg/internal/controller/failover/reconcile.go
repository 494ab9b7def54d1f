package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// maxNames is how many witnesses, and how many pods, a message names. A witness is a peer that reports, in a condition
// of its own Node, that a node does not answer it.
const maxNames = 10

type reconciler struct {
	client client.Client
	// apiReader reads all but the site's Nodes. Dead nodes are rare, so nothing is cached for them.
	apiReader client.Reader
	events    events.EventRecorder
	now       func() time.Time

	mu        sync.Mutex
	detectors map[string]detector // by site
}

// Reconcile needs no timer, because each renewal of a report changes a Node.
func (r *reconciler) Reconcile(ctx context.Context, site string) (reconcile.Result, error) {
	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, client.MatchingFields{siteIndex: site}, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, err
	}
	verdicts := r.observe(site, lists.Map(nodes.Items, newSiteNode))
	if len(verdicts) > 0 {
		var system corev1.Namespace
		if err := r.apiReader.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system); err != nil {
			return reconcile.Result{}, err
		}
		if feature.Failover.IsDisabled(system.Labels) {
			clear(verdicts)
		}
	}
	var errs []error
	for _, node := range nodes.Items {
		switch v, isReported := verdicts[node.Name]; {
		case v.dead:
			errs = append(errs, r.failOver(ctx, node.Name, v.witnesses))
		case !isReported && conditionOf(&node, nodeconfig.DeadCondition) != nil:
			errs = append(errs, r.removeCondition(ctx, node.Name))
		}
	}
	return reconcile.Result{}, errors.Join(errs...)
}

func (r *reconciler) observe(site string, siteNodes []siteNode) (verdicts map[string]verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.detectors[site], verdicts = r.detectors[site].observe(r.now(), siteNodes); len(r.detectors[site]) == 0 {
		delete(r.detectors, site)
	}
	return verdicts
}

func newSiteNode(node corev1.Node) siteNode {
	ready := conditionOf(&node, corev1.NodeReady)
	m := siteNode{name: node.Name, offline: ready == nil || ready.Status == corev1.ConditionUnknown}
	if c := conditionOf(&node, nodeconfig.PeersLostCondition); c != nil && c.Status == corev1.ConditionTrue {
		m.report = report{lost: nodeconfig.ParseLostPeers(c.Reason, c.Message), began: c.LastTransitionTime.Time, renewed: c.LastHeartbeatTime.Time}
	}
	return m
}

func conditionOf(node *corev1.Node, kind corev1.NodeConditionType) *corev1.NodeCondition {
	return lists.Find(node.Status.Conditions, func(c *corev1.NodeCondition) bool { return c.Type == kind })
}

// failOver deletes the pods that can run elsewhere, and names the others in the Node's condition.
func (r *reconciler) failOver(ctx context.Context, name string, witnesses []string) error {
	var node corev1.Node // The cache may not show yet that it has returned.
	if err := r.apiReader.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil || !newSiteNode(node).offline {
		return client.IgnoreNotFound(err)
	}
	var pods corev1.PodList
	if err := r.apiReader.List(ctx, &pods, client.MatchingFields{"spec.nodeName": name}); err != nil {
		return err
	}
	var (
		message = "it does not answer " + joinNames(witnesses) + " on the site's LAN"
		waiting []string
		errs    []error
	)
	for _, pod := range pods.Items {
		if !isWorkload(&pod) {
			continue
		}
		volumes, err := r.claimedVolumes(ctx, &pod)
		if err != nil {
			errs = append(errs, fmt.Errorf("read the volumes of pod %s/%s: %w", pod.Namespace, pod.Name, err))
		} else if reason := reasonToWait(&pod, volumes); reason != "" {
			waiting = append(waiting, fmt.Sprintf("%s/%s (%s)", pod.Namespace, pod.Name, reason))
		} else if err := r.client.Delete(ctx, &pod, client.Preconditions{UID: &pod.UID}); err == nil {
			r.events.Eventf(&pod, &node, corev1.EventTypeWarning, "Failover", "Delete", "Deleted because node %s is offline, and %.700s", name, message)
		} else if client.IgnoreNotFound(err) != nil {
			errs, waiting = append(errs, err), append(waiting, fmt.Sprintf("%s/%s (deletion failed)", pod.Namespace, pod.Name))
		}
	}
	if len(waiting) > 0 {
		message += "; pods that wait for it: " + joinNames(waiting)
	}
	return errors.Join(append(errs, r.setCondition(ctx, &node, message))...)
}

func (r *reconciler) claimedVolumes(ctx context.Context, pod *corev1.Pod) (volumes []corev1.PersistentVolume, err error) {
	for _, source := range pod.Spec.Volumes {
		if source.PersistentVolumeClaim == nil {
			continue
		}
		var claim corev1.PersistentVolumeClaim
		var volume corev1.PersistentVolume
		err := r.apiReader.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: source.PersistentVolumeClaim.ClaimName}, &claim)
		if err == nil && claim.Spec.VolumeName != "" {
			err = r.apiReader.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume)
		}
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		volumes = append(volumes, volume)
	}
	return volumes, nil
}

func (r *reconciler) setCondition(ctx context.Context, node *corev1.Node, message string) error {
	updated := node.DeepCopy()
	switch c := conditionOf(updated, nodeconfig.DeadCondition); {
	case c == nil:
		updated.Status.Conditions = append(updated.Status.Conditions, corev1.NodeCondition{
			Type: nodeconfig.DeadCondition, Status: corev1.ConditionTrue, Reason: "LostByPeers", Message: message, LastTransitionTime: metav1.NewTime(r.now()),
		})
		r.events.Eventf(node, nil, corev1.EventTypeWarning, "NodeDead", "Failover", "The node is offline, and %.900s", message)
	case c.Message == message:
		return nil
	default:
		c.Message = message
	}
	return client.IgnoreNotFound(r.client.Status().Patch(ctx, updated, client.StrategicMergeFrom(node)))
}

func (r *reconciler) removeCondition(ctx context.Context, name string) error {
	var node corev1.Node
	if err := r.apiReader.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return client.IgnoreNotFound(err)
	}
	updated := node.DeepCopy()
	updated.Status.Conditions = slices.DeleteFunc(updated.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == nodeconfig.DeadCondition })
	return client.IgnoreNotFound(r.client.Status().Patch(ctx, updated, client.StrategicMergeFrom(&node)))
}

func joinNames(names []string) string {
	if len(names) > maxNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
	}
	return strings.Join(names, ", ")
}
