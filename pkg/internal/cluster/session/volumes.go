package session

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/localvolume"
)

// LocalVolume is a PersistentVolume that yurtadm's provisioner has created.
type LocalVolume struct {
	corev1.PersistentVolume
	// Claim is NAMESPACE/NAME, and Dir is the directory on Node.
	Claim, Node, Dir string
}

// ListLocalVolumes returns the local volumes of all nodes.
func (s *Session) ListLocalVolumes(ctx context.Context) (local []LocalVolume, err error) {
	var all corev1.PersistentVolumeList
	err = s.API.List(ctx, &all)
	for _, pv := range all.Items {
		if pv.Annotations["pv.kubernetes.io/provisioned-by"] != localvolume.Provisioner {
			continue
		}
		volume := LocalVolume{PersistentVolume: pv, Node: pv.Annotations["local.path.provisioner/selected-node"]}
		if claim := pv.Spec.ClaimRef; claim != nil {
			volume.Claim = claim.Namespace + "/" + claim.Name
		}
		if pv.Spec.Local != nil {
			volume.Dir = pv.Spec.Local.Path
		} else if pv.Spec.HostPath != nil { // A claim's annotation can ask for that type.
			volume.Dir = pv.Spec.HostPath.Path
		}
		local = append(local, volume)
	}
	return local, err
}
