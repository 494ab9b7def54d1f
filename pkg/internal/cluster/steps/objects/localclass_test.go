package objects

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
)

func TestLocalClassNeverOverridesTheUsersClasses(t *testing.T) {
	class := func(name, annotation string) storagev1.StorageClass {
		return storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{annotation: "true"}}}
	}
	type classes = []storagev1.StorageClass
	const asDefault = true
	nfs, ours := class("nfs", render.DefaultClassAnnotation), *render.LocalStorageClass(asDefault)
	oursNotDefault := *render.LocalStorageClass(!asDefault)
	for name, test := range map[string]struct {
		classes           classes
		enabled, disabled classChange
	}{
		"no default":            {classes{class("nfs", "other")}, createDefaultClass, keepClass},
		"another default":       {classes{nfs}, createNonDefaultClass, keepClass},
		"a beta default":        {classes{class("nfs", betaDefaultClassAnnotation)}, createNonDefaultClass, keepClass},
		"installed":             {classes{ours}, keepClass, deleteClass},
		"installed beside one":  {classes{nfs, oursNotDefault}, keepClass, deleteClass},
		"unset by the user":     {classes{oursNotDefault}, keepClass, deleteClass},
		"a later default":       {classes{ours, nfs}, unsetDefaultClass, deleteClass},
		"the user's own, local": {classes{class("local", render.DefaultClassAnnotation), nfs}, keepClass, keepClass},
	} {
		enabled, _ := decideLocalStorageClass(test.classes, true)
		disabled, _ := decideLocalStorageClass(test.classes, false)
		require.Equal(t, []classChange{test.enabled, test.disabled}, []classChange{enabled, disabled}, name)
	}
}

func TestPlanNamesOnlyTheClaimsThatGetTheNewClass(t *testing.T) {
	claim := func(name string, class *string, volume string) corev1.PersistentVolumeClaim {
		return corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: class, VolumeName: volume}}
	}
	claims := []corev1.PersistentVolumeClaim{claim("unset", nil, ""), claim("static", new(""), ""), claim("bound", nil, "pv"), claim("named", new("local"), ""), claim("nfs", new("nfs"), "")}
	const localIsDefault = true
	require.Equal(t, []string{"shop/unset", "shop/named"}, claimsThatWillBind(claims, localIsDefault))
	require.Equal(t, []string{"shop/named"}, claimsThatWillBind(claims, !localIsDefault))
}
