package pools

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// stagingProgress has the names of the staged pools' nodes, by their state.
type stagingProgress struct {
	done, downloading, offline []string
	// failures has a line for each node whose download keeps failing.
	failures []string
}

func (p stagingProgress) String() string {
	text := fmt.Sprintf("Downloaded on %d of %s", len(p.done), ui.Count(len(p.done)+len(p.downloading)+len(p.offline)+len(p.failures), "node"))
	if len(p.downloading) > 0 {
		text += "; downloading: " + ui.JoinTruncated(p.downloading)
	}
	if len(p.offline) > 0 {
		text += "; offline: " + ui.JoinTruncated(p.offline)
	}
	return text + "."
}

// followStaging prints the progress until every online node has finished or failed.
func followStaging(ctx context.Context, s *session.Session, staged []stagingSet) error {
	for last := ""; ; {
		started := time.Now()
		progress, hasAllPods, err := observeStaging(ctx, s, staged)
		if err != nil {
			return fmt.Errorf("%w\nthe downloads continue in the cluster", err)
		}
		if line := progress.String(); line != last {
			last = line
			s.Out.Print(line)
		}
		switch {
		case !hasAllPods || len(progress.downloading) > 0:
		case len(progress.failures) > 0:
			return fmt.Errorf("the download failed on %s, which will keep trying. Nothing was switched.\n%s",
				ui.Count(len(progress.failures), "node"), strings.Join(progress.failures[:min(len(progress.failures), 5)], "\n"))
		default:
			if len(progress.offline) > 0 {
				s.Out.Print("Offline nodes download when they return.")
			}
			s.Out.Print("Nothing was switched. To upgrade, run this command again without --stage-only.")
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("stopped waiting; the downloads continue in the cluster: %w", ctx.Err())
		case <-time.After(max(time.Second, 5*time.Since(started))): // The lists of a large fleet are costly.
		}
	}
}

// observeStaging also reports whether Kubernetes has created the sets' pods.
func observeStaging(ctx context.Context, s *session.Session, staged []stagingSet) (_ stagingProgress, hasAllPods bool, err error) {
	var (
		pods  []corev1.Pod
		pools = sets.New[string]()
	)
	hasAllPods = true
	for _, set := range staged {
		current, list := &appsv1.DaemonSet{}, &corev1.PodList{}
		if err := s.API.Get(ctx, client.ObjectKeyFromObject(set), current); err != nil {
			return stagingProgress{}, false, fmt.Errorf("read the DaemonSet %s, which an upgrade may have removed: %w", client.ObjectKeyFromObject(set), err)
		}
		if err := s.API.List(ctx, list, client.InNamespace(set.Namespace), client.MatchingLabels(set.Spec.Selector.MatchLabels)); err != nil {
			return stagingProgress{}, false, err
		}
		hasAllPods = hasAllPods && current.Status.ObservedGeneration >= current.Generation && current.Status.CurrentNumberScheduled >= current.Status.DesiredNumberScheduled
		pods = append(pods, list.Items...)
		pools.Insert(set.pools()...)
	}
	nodesIn, err := s.NodesByPool(ctx, sets.List(pools)...)
	var nodes []corev1.Node
	for _, pool := range sets.List(pools) {
		nodes = append(nodes, nodesIn[pool]...)
	}
	return newStagingProgress(nodes, pods, hasAllPods), hasAllPods, err
}

// newStagingProgress counts an online node without pods as done if hasAllPods is set: no staged daemon runs there.
func newStagingProgress(nodes []corev1.Node, pods []corev1.Pod, hasAllPods bool) (p stagingProgress) {
	podsOn := lists.GroupBy(pods, func(pod corev1.Pod) string { return kube.NodeOfPod(&pod) })
	for _, node := range nodes {
		own := podsOn[node.Name]
		unfinished := lists.Filter(own, func(pod corev1.Pod) bool { return !hasDownloaded(&pod) })
		failure := cmp.Or(lists.Map(unfinished, describeStagingFailure)...)
		switch online := kube.NodeReadyCondition(&node).Status == corev1.ConditionTrue; {
		case hasAllPods && len(unfinished) == 0 && (online || len(own) > 0):
			p.done = append(p.done, node.Name)
		case !online:
			p.offline = append(p.offline, node.Name)
		case failure != "":
			p.failures = append(p.failures, fmt.Sprintf("node %s: %s", node.Name, failure))
		default:
			p.downloading = append(p.downloading, node.Name)
		}
	}
	return p
}

// hasDownloaded does not use the condition Ready, which a pod loses while its node is offline.
func hasDownloaded(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

// describeStagingFailure returns "" for a pod that is still working, or has failed only once.
func describeStagingFailure(pod corev1.Pod) string {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if last := c.LastTerminationState.Terminated; c.State.Running == nil && kube.Crashed(c.LastTerminationState) {
			if strings.Contains(last.Message, "unknown flag") {
				return "the image's yurt-node is too old for --stage-only: upgrade without it, or build the image with this yurtadm"
			}
			lines := strings.Split(strings.TrimSpace(last.Message), "\n")
			return fmt.Sprintf("pod %s/%s: %s", pod.Namespace, pod.Name, ui.Escape(lines[len(lines)-1]))
		}
		if waiting := c.State.Waiting; waiting != nil && (waiting.Reason == "ImagePullBackOff" || waiting.Reason == "CreateContainerError") {
			return fmt.Sprintf("pod %s/%s: %s", pod.Namespace, pod.Name, ui.Escape(waiting.Message))
		}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return fmt.Sprintf("pod %s/%s cannot be scheduled: %s", pod.Namespace, pod.Name, c.Message)
		}
	}
	return ""
}
