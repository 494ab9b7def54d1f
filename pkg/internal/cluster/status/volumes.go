package status

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

// volumeDeletionGrace is longer than the provisioner's longest delay between two attempts.
const volumeDeletionGrace = 30 * time.Minute

// listStorage lists local volumes only in a cluster that yurtadm has created.
func (o *observed) listStorage(ctx context.Context, s *session.Session) (err error) {
	if err = o.listPendingClaims(ctx, s); err == nil && o.record != nil {
		o.localVolumes, err = s.ListLocalVolumes(ctx)
	}
	return err
}

// checkLocalVolumes reports the volumes whose node has left the cluster, and those that outlive their claims.
func (o *observed) checkLocalVolumes() (findings []Finding) {
	nodes := o.nodesByName()
	for _, volume := range o.localVolumes {
		f := Finding{Severity: Warning, Node: volume.Node, Object: "PersistentVolume " + volume.Name, subjectKind: "volume", subjectName: volume.Name}
		node, since := nodes[volume.Node], volume.Status.LastPhaseTransitionTime
		isOnline := node != nil && trueCondition(node, corev1.NodeReady) != nil
		isReleased := volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		switch {
		case o.nodesListed && node == nil && volume.Status.Phase == corev1.VolumeBound:
			f.Code, f.Cause = VolumeNodeMissing, fmt.Sprintf("no pod can use the claim %s, because its node %s is not in the cluster", volume.Claim, volume.Node)
			f.NextStep = "join that host again under the same name, or delete the claim to start with an empty volume"
		case isOnline && isReleased && since != nil && o.now.Sub(since.Time) > volumeDeletionGrace:
			f.Code, f.Cause = VolumeNotDeleted, fmt.Sprintf("the claim %s was deleted, but the volume in %s on node %s was not", volume.Claim, volume.Dir, volume.Node)
			f.Pool, f.Since, f.NextStep = poolOf(node), timestamp(since.Time), "run kubectl describe pv "+volume.Name
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}
