package retired

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// provisionerAnnotation names the driver of a claim that may have no volume yet.
const provisionerAnnotation = "volume.kubernetes.io/storage-provisioner"

var (
	storageClassKind    = schema.GroupKind{Group: storagev1.GroupName, Kind: "StorageClass"}
	driverKind          = schema.GroupKind{Group: storagev1.GroupName, Kind: "CSIDriver"}
	snapshotKind        = schema.GroupKind{Group: "snapshot.storage.k8s.io", Kind: "VolumeSnapshot"}
	snapshotContentKind = schema.GroupKind{Group: snapshotKind.Group, Kind: "VolumeSnapshotContent"}
)

func readVolumes(ctx context.Context, api *kube.Client, o *observed) error {
	if !slices.ContainsFunc(o.candidates, func(c candidate) bool {
		return c.live != nil && (c.groupKind() == storageClassKind || c.groupKind() == driverKind)
	}) {
		return nil
	}
	if err := api.List(ctx, &o.volumes); err != nil {
		return err
	}
	return api.List(ctx, &o.claims)
}

// reasonToKeepStorage names a volume or claim that uses a StorageClass or CSIDriver, or returns "".
func (d *decision) reasonToKeepStorage(id ID) string {
	isClass := func(name string) bool { return id == newID(storageClassKind, "", name) }
	isDriver := func(name string) bool { return id == newID(driverKind, "", name) }
	for _, v := range d.volumes.Items {
		if isClass(v.Spec.StorageClassName) || isClass(v.Annotations[corev1.BetaStorageClassAnnotation]) || v.Spec.CSI != nil && isDriver(v.Spec.CSI.Driver) {
			return newID(volumeKind, "", v.Name).String() + " still uses it"
		}
	}
	for _, c := range d.claims.Items {
		if class := c.Spec.StorageClassName; class != nil && isClass(*class) || isClass(c.Annotations[corev1.BetaStorageClassAnnotation]) || isDriver(c.Annotations[provisionerAnnotation]) {
			return newID(claimKind, c.Namespace, c.Name).String() + " still uses it"
		}
	}
	return ""
}
