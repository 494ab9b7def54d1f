package status

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// checkDownloads warns about nodes that cannot share their downloads, and about failures of upgrade --stage-only.
// Neither affects what runs now.
func (o *observed) checkDownloads() (findings []Finding) {
	for _, node := range o.nodes {
		c := lists.Find(node.Status.Conditions, func(c *corev1.NodeCondition) bool { return c.Type == nodeconfig.ShareCondition })
		if c == nil || c.Status != corev1.ConditionTrue {
			continue
		}
		next := fmt.Sprintf("stop any other program that uses port %d, and run journalctl -u yurt-node on the host", nodeconfig.DownloadSharingPort)
		if c.Reason == nodeconfig.ShareDiskFull {
			next = "free space on the disk of " + nodeconfig.StateDir
		}
		findings = append(findings, newNodeFinding(SiteSharingFailing, &node, c.LastTransitionTime.Time, withDetail("it cannot share downloads with its site", c.Message), next))
	}
	nodes := o.nodesByName()
	for i := range o.pods {
		pod := &o.pods[i]
		if !metav1.HasLabel(pod.ObjectMeta, nodeconfig.StagingLabel) || pod.DeletionTimestamp != nil || kube.CheckPodReady(pod) == nil {
			continue
		}
		if node, fault := nodes[pod.Spec.NodeName], faultOf(pod); isReady(node) && (fault.crashLooping || fault.code == ImagePullFailing) {
			findings = append(findings, newNodeFinding(StagingFailing, node, notReadySince(pod),
				withDetail("it cannot download for upgrade --stage-only: "+fault.reason, fault.detail), fault.nextStep(pod)))
		}
	}
	for i := range findings {
		findings[i].Severity = Warning
	}
	return findings
}
