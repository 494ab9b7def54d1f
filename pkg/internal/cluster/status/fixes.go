package status

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// checkSafetyFixes returns one finding for each node whose programs or pod network are missing a safety fix: a
// correction in a later yurtadm that a node gets only when its programs or pod network are upgraded.
func (o *observed) checkSafetyFixes() (findings []Finding) {
	missingByNode := map[string][]release.Fix{}
	for _, d := range o.daemons {
		var missing func(*corev1.Pod) []release.Fix
		switch d.Key() {
		case render.ProgramsDaemonKey:
			missing = fixesMissingFromPrograms
		case render.PodNetworkKey:
			missing = fixesMissingFromPodNetwork
		default:
			continue
		}
		for _, pod := range o.podsOf(d) {
			if pod.DeletionTimestamp == nil {
				missingByNode[pod.Spec.NodeName] = append(missingByNode[pod.Spec.NodeName], missing(pod)...)
			}
		}
	}
	for i := range o.nodes {
		node := &o.nodes[i]
		fixes := lists.Filter(release.Fixes(), func(fix release.Fix) bool { return slices.Contains(missingByNode[node.Name], fix) })
		missing := lists.Map(fixes, func(fix release.Fix) string { return string(fix) })
		if len(missing) == 0 {
			continue
		}
		cause, next := "running programs without the safety fixes "+strings.Join(missing, ", "), "run yurtadm upgrade --all with an image from this yurtadm version"
		if pool := poolOf(node); o.isPinned(pool) {
			cause, next = cause+", because pool "+pool+" is pinned", "run yurtadm upgrade --pool "+pool+" with an image from this yurtadm version"
		}
		f := newNodeFinding(FixMissing, node, time.Time{}, cause, next)
		f.Severity = Warning
		findings = append(findings, f)
	}
	return findings
}

// fixesMissingFromPrograms reads the termination message of the init container that downloaded a node's programs,
// which lists their fixes. It omits FixVXLANOnlyFromPeers, which is in the pod network instead.
func fixesMissingFromPrograms(pod *corev1.Pod) []release.Fix {
	download := lists.Find(pod.Status.InitContainerStatuses, func(s *corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
	})
	if download == nil {
		return nil
	}
	return lists.Filter(release.MissingFixes(download.State.Terminated.Message), func(fix release.Fix) bool { return fix != release.FixVXLANOnlyFromPeers })
}

// fixesMissingFromPodNetwork reports nothing if the daemon pod-network runs a third-party program instead of yurt-node.
func fixesMissingFromPodNetwork(pod *corev1.Pod) []release.Fix {
	if !netpol.IsPodNetwork(&pod.Spec) || slices.Contains(strings.Split(pod.Annotations[release.FixesAnnotation], ","), string(release.FixVXLANOnlyFromPeers)) {
		return nil
	}
	return []release.Fix{release.FixVXLANOnlyFromPeers}
}

func (o *observed) isPinned(pool string) bool {
	if o.record == nil {
		return false
	}
	pins := o.record.PinnedVersions(pool)
	return pins.Image != nil || len(pins.Daemons) > 0
}
