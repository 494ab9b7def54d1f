package daemons

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// newVersion returns the base template as another cluster image would have it.
func newVersion(d Daemon, tag string) *corev1.PodTemplateSpec {
	next := d.BaseTemplate.DeepCopy()
	next.Labels[apps.VersionLabel], next.Spec.Containers[0].Image = tag, "agent:"+tag
	next.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "MODE", Value: tag}}
	return next
}

// pin returns the fields whose edits were overwritten. The last argument of Pin, Unpin and Revert is the unedited
// template as inferred from the revision history. These tests pass nil for it.
func pin(t *testing.T, d Daemon, pool Pool, want *corev1.PodTemplateSpec) (dropped []string) {
	dropped, err := d.Pin(pool, want, nil)
	require.NoError(t, err)
	d.SetLastUpdate(pool, Update{At: time.Unix(1, 0)})
	return dropped
}

// editByHand changes a pool's whole template, as kubectl edit would.
func editByHand(t *testing.T, d Daemon, pool Pool, edit func(*corev1.PodSpec)) {
	edited := template(t, d, pool)
	edit(&edited.Spec)
	patch, err := apps.ReplacePatch(edited)
	require.NoError(t, err)
	d.EnsurePoolSubset(pool).Patch = patch
}

func addVolume(spec *corev1.PodSpec) {
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: "mine", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "mine", MountPath: "/mine"})
}

func requireRuns(t *testing.T, d Daemon, pool Pool, want *corev1.PodTemplateSpec, edits ...func(*corev1.PodSpec)) {
	t.Helper()
	want = want.DeepCopy()
	for _, edit := range edits {
		edit(&want.Spec)
	}
	require.Equal(t, normalize(want), normalize(template(t, d, pool)))
}

func TestEditsOfAPinnedTemplateSurviveEveryUpdate(t *testing.T) {
	d, pool := newDaemon(t, ""), Pool{Name: "one"}
	require.Empty(t, pin(t, d, pool, newVersion(d, "2")))
	editByHand(t, d, pool, addVolume)
	earlier := template(t, d, pool)

	require.Empty(t, pin(t, d, pool, newVersion(d, "3")))
	requireRuns(t, d, pool, newVersion(d, "3"), addVolume)

	require.NoError(t, d.Revert(pool, earlier, nil))
	requireRuns(t, d, pool, newVersion(d, "2"), addVolume)

	for range 2 {
		dropped, err := d.Unpin(pool, nil)
		require.NoError(t, err)
		require.Empty(t, dropped)
		require.False(t, d.IsPinned(pool))
		requireRuns(t, d, pool, d.BaseTemplate, addVolume)
	}

	// Freeze pins the pool to its current template, so a new base template does not affect it.
	require.NoError(t, d.Freeze(pool))
	frozen := d.BaseTemplate
	d.SetBaseTemplate(newVersion(d, "4"))
	d.BaseTemplate = d.Spec.Template
	requireRuns(t, d, pool, frozen, addVolume)
	_, err := d.Unpin(pool, nil)
	require.NoError(t, err)
	requireRuns(t, d, pool, newVersion(d, "4"), addVolume)
}

func TestAnEditThatTheImageAlsoChangesIsOverwrittenAndReported(t *testing.T) {
	d, pool := newDaemon(t, ""), Pool{Name: "one"}
	pin(t, d, pool, newVersion(d, "2"))
	editByHand(t, d, pool, func(spec *corev1.PodSpec) { spec.Containers[0].Env[0].Value, spec.HostPID = "mine", true })
	require.Equal(t, []string{"spec.containers[agent].env[MODE].value"}, pin(t, d, pool, newVersion(d, "3")))
	requireRuns(t, d, pool, newVersion(d, "3"), func(spec *corev1.PodSpec) { spec.HostPID = true })
}

func TestAUsersOwnPatchLosesOnlyWhatIsReported(t *testing.T) {
	pool := Pool{Name: "one"}
	for patch, want := range map[string][]string{
		`{spec: {hostPID: true}}`: nil,
		`{spec: {hostPID: true, containers: [{name: side, image: "side:9"}]}}`:   {"the containers' images"},
		`{$patch: replace, spec: {containers: [{name: mine, image: "mine:1"}]}}`: {"the whole template"},
	} {
		d := newDaemon(t, "subsets: [{name: one, pool: one, patch: "+patch+"}]")
		keepsHostPID := !d.IsPinned(pool)
		require.Equal(t, want, pin(t, d, pool, newVersion(d, "2")), patch)
		requireRuns(t, d, pool, newVersion(d, "2"), func(spec *corev1.PodSpec) { spec.HostPID = keepsHostPID })
	}
}

func TestUnpinAndRemovePoolLeaveNothingBehind(t *testing.T) {
	d, pool := newDaemon(t, ""), Pool{Name: "one"}
	pin(t, d, pool, newVersion(d, "2"))
	require.NoError(t, d.SetImage(pool, "side", "side:5"))
	_, err := d.Unpin(pool, nil)
	require.NoError(t, err)
	require.Nil(t, d.Subset(pool).Patch)
	d.RemovePool(pool)
	require.Empty(t, d.Spec.Subsets)
	require.Empty(t, d.Annotations)
}

func TestUneditedTemplateIsInferredFromTheRevisionThatYurtadmWrote(t *testing.T) {
	d, updatedAt := newDaemon(t, ""), time.Unix(1000, 0)
	edited := newVersion(d, "2")
	addVolume(&edited.Spec)
	history := []apps.HistoryEntry{
		{Template: d.BaseTemplate, Created: metav1.NewTime(updatedAt.Add(-time.Hour))},
		{Template: newVersion(d, "2"), Created: metav1.NewTime(updatedAt.Add(time.Second))},
		{Template: edited, Created: metav1.NewTime(updatedAt.Add(time.Hour))},
	}
	require.Equal(t, newVersion(d, "2"), findRevisionOfUpdate(history, updatedAt))
}

// An earlier yurtadm set restartAnnotation on a template to restart its pods when a ConfigMap or Secret changed.
func TestTheRestartAnnotationOfAnEarlierReleaseIsKept(t *testing.T) {
	d, pinned, other := newDaemon(t, "subsets: [{name: two, pool: two, patch: {spec: {hostPID: true}}}]"), Pool{Name: "one"}, Pool{Name: "two"}
	d.BaseTemplate.Annotations = map[string]string{restartAnnotation: "7"}
	pin(t, d, pinned, withRestartAnnotation(newVersion(d, "2"), ""))
	for pool, want := range map[string]string{pinned.Name: "2", other.Name: "1", "without-subset": "1"} {
		current := template(t, d, Pool{Name: pool})
		require.Equal(t, []string{"7", want}, []string{current.Annotations[restartAnnotation], apps.Version(current)}, pool)
	}
	pin(t, d, pinned, newVersion(d, "3"))
	require.Equal(t, "7", template(t, d, pinned).Annotations[restartAnnotation])
}

func TestAnotherTemplateSupersedesARollout(t *testing.T) {
	d, pool := newDaemon(t, ""), Pool{Name: "one"}
	pin(t, d, pool, newVersion(d, "2"))
	rollout := d.RolloutIn(pool)
	pin(t, d, Pool{Name: "two"}, newVersion(d, "3"))
	d.EnsurePoolSubset(pool).Paused = true
	require.NoError(t, rollout.checkTarget())
	d.RemovePatch(pool)
	require.ErrorContains(t, rollout.checkTarget(), "2 in pool one was superseded: a later change set the target to 1")
	require.NoError(t, d.LatestRolloutIn(pool).checkTarget())
}

func TestChangedSettingsAreAVersionAndAUsersOwnConfigMapIsAnEdit(t *testing.T) {
	d, pool := newDaemon(t, ""), Pool{Name: "one"}
	withConfigMaps := func(first, second string) *corev1.PodTemplateSpec {
		template := d.BaseTemplate.DeepCopy()
		for _, name := range []string{first, second} {
			source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}
			template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{Name: fmt.Sprint("v", len(template.Spec.Volumes)), VolumeSource: corev1.VolumeSource{ConfigMap: source}})
		}
		return template
	}
	pin(t, d, pool, withConfigMaps("a-rev-1111111111", "b-rev-1111111111"))
	require.NoError(t, d.setTemplate(pool, withConfigMaps("a-rev-1111111111", "mine")))
	dropped, err := d.Pin(pool, withConfigMaps("a-rev-2222222222", "b-rev-2222222222"), nil)
	require.NoError(t, err)
	require.Empty(t, dropped)
	require.True(t, SameTemplate(withConfigMaps("a-rev-2222222222", "mine"), template(t, d, pool)))
}

func TestAnEditOfAFrozenPoolIsKept(t *testing.T) {
	d, pool := newDaemon(t, "subsets: [{name: one, pool: one, patch: {spec: {hostPID: true}}}]"), Pool{Name: "one"}
	require.NoError(t, d.Freeze(pool))
	d.BaseTemplate = newVersion(d, "2")
	editByHand(t, d, pool, addVolume)
	_, err := d.Unpin(pool, nil)
	require.NoError(t, err)
	requireRuns(t, d, pool, d.BaseTemplate, addVolume, func(spec *corev1.PodSpec) { spec.HostPID = true })
	require.Empty(t, d.Annotations)
}
