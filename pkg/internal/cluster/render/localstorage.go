package render

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/localvolume"
	"github.com/yurtadm/yurtadm/templates"
)

const (
	provisionerImage  = "yurtadm.local/local-path-provisioner"
	volumeHelperImage = "yurtadm.local/volume-helper"

	// DefaultClassAnnotation marks the StorageClass of the claims that name none.
	DefaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"
	// LocalStorageClassLabel tells yurtadm's StorageClass from a user's own of the same name.
	LocalStorageClassLabel = "yurtadm.io/local-storage-class"
)

// HasLocalStorage reports whether the image has the provisioner, and the spec does not disable it.
func HasLocalStorage(d *state.Desired) bool {
	return !d.Record.Spec.Disables(feature.LocalStorage) &&
		state.FindContainer(d.Image, provisionerImage) != nil && state.FindContainer(d.Image, volumeHelperImage) != nil
}

// LocalProvisioner returns the provisioner's objects, in creation order. Unless HasLocalStorage is true, they have no
// images, and serve only to name what must not exist.
func LocalProvisioner(d *state.Desired) (kube.Objects, error) {
	values := templates.LocalStorage{
		Provisioner: localvolume.Provisioner, Dir: cmp.Or(d.Record.Spec.LocalStoragePath, localvolume.DefaultDir), DefaultDir: localvolume.DefaultDir,
	}
	if HasLocalStorage(d) {
		values.Image, values.HelperImage = state.FindContainer(d.Image, provisionerImage).PinnedName(), state.FindContainer(d.Image, volumeHelperImage).PinnedName()
	}
	text, err := values.Render()
	if err != nil {
		return nil, err
	}
	return kube.Decode(string(text))
}

// LocalStorageClass returns the StorageClass local.
func LocalStorageClass(isDefault bool) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{
			Name: localvolume.Class, Labels: map[string]string{LocalStorageClassLabel: "true"},
			// Unlike a hostPath volume, a local one honours fsGroup, and is not created empty if its disk is missing.
			Annotations: map[string]string{"defaultVolumeType": "local"},
		},
		Provisioner:       localvolume.Provisioner,
		ReclaimPolicy:     new(corev1.PersistentVolumeReclaimDelete),
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	if isDefault {
		class.Annotations[DefaultClassAnnotation] = "true"
	}
	return class
}
