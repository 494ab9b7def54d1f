package status

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// selectedNodeAnnotation is set by the scheduler on a PersistentVolumeClaim that has its first consumer.
const selectedNodeAnnotation = "volume.kubernetes.io/selected-node"

// listPendingClaims stores the claims only if it can also list the StorageClasses, which determine whether a
// claim is expected to be Pending.
func (o *observed) listPendingClaims(ctx context.Context, s *session.Session) error {
	var claims corev1.PersistentVolumeClaimList
	if err := s.API.List(ctx, &claims); err != nil {
		return err
	}
	pending := lists.Filter(claims.Items, func(c corev1.PersistentVolumeClaim) bool { return c.Status.Phase == corev1.ClaimPending })
	if len(pending) == 0 {
		return nil
	}
	var classes storagev1.StorageClassList
	if err := s.API.List(ctx, &classes); err != nil {
		return err
	}
	o.pendingPVCs, o.storageClasses = pending, classes.Items
	return nil
}

// checkVolumeClaims reports PersistentVolumeClaims that stay Pending.
func (o *observed) checkVolumeClaims() (findings []Finding) {
	nodes := o.nodesByName()
	for _, claim := range o.pendingPVCs {
		cause := o.pendingReason(&claim)
		if cause == "" || claim.DeletionTimestamp != nil || !o.isPastFaultGracePeriod(claim.CreationTimestamp.Time) {
			continue
		}
		f := Finding{
			Code: ClaimPending, Severity: Problem, Node: claim.Annotations[selectedNodeAnnotation], Object: "PersistentVolumeClaim " + keyOf(&claim),
			Since: timestamp(claim.CreationTimestamp.Time), Cause: "Pending: " + cause,
			NextStep: fmt.Sprintf("run kubectl -n %s describe pvc %s", claim.Namespace, claim.Name), subjectKind: "claim", subjectName: keyOf(&claim),
		}
		if node := nodes[f.Node]; node != nil {
			f.Pool = poolOf(node)
		}
		findings = append(findings, f)
	}
	return findings
}

// pendingReason returns "" for a claim that only waits for its first consumer.
func (o *observed) pendingReason(claim *corev1.PersistentVolumeClaim) string {
	if claim.Spec.VolumeName != "" {
		return "it is not bound to the PersistentVolume " + claim.Spec.VolumeName
	}
	name := claim.Spec.StorageClassName
	if name == nil || *name == "" {
		return "it has no StorageClass, and no PersistentVolume matches"
	}
	class := lists.Find(o.storageClasses, func(c *storagev1.StorageClass) bool { return c.Name == *name })
	switch {
	case class == nil:
		return "the StorageClass " + *name + " does not exist"
	case class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer && claim.Annotations[selectedNodeAnnotation] == "":
		return ""
	}
	return "the provisioner " + class.Provisioner + " has not provisioned a volume"
}
