package v1alpha1_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

func TestAVersionComesFromTheLabelTheAnnotationOrTheImage(t *testing.T) {
	for image, version := range map[string]string{
		"agent:1.2":                       "1.2",
		"example.com:5000/agent":          "latest",
		"example.com:5000/agent:2@sha256": "2",
		"agent@sha256:0123456789abcdef":   "sha256:0123456789ab",
	} {
		template := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}}
		require.Equal(t, version, v1alpha1.Version(template))
		template.Annotations = map[string]string{v1alpha1.VersionLabel: "3+build"}
		require.Equal(t, "3+build", v1alpha1.Version(template))
		template.Labels = map[string]string{v1alpha1.VersionLabel: "4"}
		require.Equal(t, "4", v1alpha1.Version(template))
	}
}

func TestIDsOfLongAndSimilarNamesDifferAndFitALabel(t *testing.T) {
	long := strings.Repeat("a.", 100)
	ids := map[string]bool{}
	for _, meta := range []metav1.ObjectMeta{{Namespace: "x", Name: long + "b"}, {Namespace: "x", Name: long + "c"}, {Namespace: "y", Name: long + "c"}} {
		id := (&v1alpha1.UnitedDaemonSet{ObjectMeta: meta}).ID()
		require.Empty(t, validation.IsDNS1123Label(id))
		require.LessOrEqual(t, len(id), 41)
		ids[id] = true
	}
	require.Len(t, ids, 3)
}

func TestANodeBelongsToTheFirstSubsetWhoseEveryConditionItMeets(t *testing.T) {
	selecting := func(key, value string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
	}
	spec := v1alpha1.UnitedDaemonSetSpec{Subsets: []v1alpha1.Subset{
		{Name: v1alpha1.DefaultSubset},
		{Name: "named", NodeNames: []string{"special"}},
		{Name: "arm-in-a", Pool: "a", NodeSelector: selecting("arch", "arm64")},
		{Name: "canary", PoolSelector: selecting("ring", "canary")},
		{Name: "any-pool", PoolSelector: &metav1.LabelSelector{}},
	}}
	pools := v1alpha1.PoolLabels{"a": {"ring": "canary"}, "b": nil}
	for _, c := range []struct{ name, pool, arch, subset string }{
		{"special", "a", "arm64", "named"},
		{"n", "a", "arm64", "arm-in-a"},
		{"n", "a", "amd64", "canary"},
		{"n", "b", "arm64", "any-pool"},
		{"n", "", "arm64", v1alpha1.DefaultSubset},
	} {
		subset, err := spec.SubsetOf(&metav1.ObjectMeta{Name: c.name, Labels: map[string]string{openyurt.NodePoolLabel: c.pool, "arch": c.arch}}, pools)
		require.NoError(t, err)
		require.Equal(t, c.subset, subset)
	}
}

func TestAnApprovalOrRetryNeedsACurrentStatusThatWaitsForIt(t *testing.T) {
	u := &v1alpha1.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "agent", Generation: 2}}
	u.Spec.Approvals = []v1alpha1.Approval{{RolloutReference: v1alpha1.RolloutReference{Subset: "gone"}}}
	u.Status.Subsets = []v1alpha1.SubsetStatus{{Name: "a", Phase: v1alpha1.PhaseWaitingForApproval, TargetRevision: "r1", Attempt: 3, Wave: 2}}
	require.ErrorContains(t, u.Approve("a"), "has not yet observed the latest spec")

	u.Status.ObservedGeneration = 2
	require.EqualError(t, u.Approve("b"), "agent has no subset b")
	require.ErrorContains(t, u.Retry("a"), "no failed rollout to retry: its phase is WaitingForApproval")
	require.NoError(t, u.Approve("a"))
	require.NoError(t, u.Approve("a"))
	require.Equal(t, []v1alpha1.Approval{{RolloutReference: v1alpha1.RolloutReference{Subset: "a", Revision: "r1", Attempt: 3}, Wave: 2}}, u.Spec.Approvals)
}
