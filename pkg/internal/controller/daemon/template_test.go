package daemon

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

func parseTemplate(t *testing.T, text string) *corev1.PodTemplateSpec {
	template := &corev1.PodTemplateSpec{}
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), template))
	return template
}

func parsePatch(t *testing.T, text string) *runtime.RawExtension {
	raw, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	return &runtime.RawExtension{Raw: raw}
}

const twoContainers = `spec: {hostNetwork: true, containers: [{name: agent, image: "agent:1", args: [-v]}, {name: helper, image: "helper:1"}]}`

func TestAPatchMergesByContainerNameOrReplacesTheWholeTemplate(t *testing.T) {
	base := parseTemplate(t, twoContainers)
	merged, err := applyPatch(base, parsePatch(t, `spec: {containers: [{name: helper, image: "helper:2"}]}`))
	require.NoError(t, err)
	want := base.DeepCopy()
	want.Spec.Containers[1].Image = "helper:2"
	require.Equal(t, want, merged)

	other := parseTemplate(t, `{metadata: {labels: {a: b}}, spec: {containers: [{name: other, image: "other:1"}]}}`)
	patch, err := v1alpha1.ReplacePatch(other)
	require.NoError(t, err)
	replaced, err := applyPatch(base, patch)
	require.NoError(t, err)
	require.Equal(t, other, replaced)
}

func TestInvalidPatchIsAnError(t *testing.T) {
	for patch, reason := range map[string]string{
		`spec: {template: {}}`:                              `unknown field "spec.template"`,
		`spec: {HostNetwork: false}`:                        `unknown field "spec.HostNetwork"`,
		`spec: {hostNetwork: "no"}`:                         "cannot unmarshal string",
		`spec: {containers: [{image: a}]}`:                  "merge key: name",
		`spec: {containers: [{name: [a]}, {name: [a]}]}`:    "wrong type",
		`{$patch: squash, spec: {containers: [{name: a}]}}`: "unknown patch type",
	} {
		_, err := applyPatch(parseTemplate(t, twoContainers), parsePatch(t, patch))
		require.ErrorContains(t, err, reason, patch)
	}
}

func TestEquivalentTemplatesAreOneRevision(t *testing.T) {
	encode := func(text string) string {
		data, err := encodeTemplate(canonicalize(parseTemplate(t, text)))
		require.NoError(t, err)
		return string(data)
	}
	require.Equal(t,
		encode(`spec: {containers: [{name: a, image: "a:1", ports: [{containerPort: 80}], resources: {limits: {cpu: "1"}}}]}`),
		encode(`{metadata: {labels: {}}, spec: {affinity: {nodeAffinity: {}}, dnsPolicy: ClusterFirst, containers: [
			{name: a, image: "a:1", imagePullPolicy: IfNotPresent, ports: [{containerPort: 80, protocol: TCP}], resources: {limits: {cpu: 1000m}}}]}}`))
}

func TestPullPodMountsEveryImageWithTheDaemonsCredentialsAndRunsNone(t *testing.T) {
	template := canonicalize(parseTemplate(t, `{metadata: {labels: {app: agent}}, spec: {
		hostNetwork: true, serviceAccountName: agent, imagePullSecrets: [{name: key}], tolerations: [{operator: Exists}],
		initContainers: [{name: init, image: "agent:1"}],
		containers: [{name: agent, image: "agent:1"}, {name: helper, image: helper}],
		volumes: [{name: data, image: {reference: "data:1"}}, {name: host, hostPath: {path: /}}]}}`))
	objs := &daemonObjects{daemon: &v1alpha1.UnitedDaemonSet{}, id: testID}
	pullTemplate := objs.newPullDaemonSet(&revision{Revision: rollout.NewRevision("r1", template), template: template}, "pause:3").Spec.Template

	var images []corev1.ImageVolumeSource
	for _, volume := range pullTemplate.Spec.Volumes {
		images = append(images, *volume.Image)
	}
	require.Equal(t, []corev1.ImageVolumeSource{
		{Reference: "agent:1", PullPolicy: corev1.PullIfNotPresent},
		{Reference: "helper", PullPolicy: corev1.PullAlways},
		{Reference: "data:1", PullPolicy: corev1.PullIfNotPresent},
	}, images)
	require.Len(t, pullTemplate.Spec.Containers[0].VolumeMounts, 3, "a kubelet reports only the failed pulls of volumes that are mounted")
	require.Equal(t, "pause:3", pullTemplate.Spec.Containers[0].Image)
	require.Equal(t, template.Spec.ImagePullSecrets, pullTemplate.Spec.ImagePullSecrets)
	require.Equal(t, template.Spec.Tolerations, pullTemplate.Spec.Tolerations)
	require.True(t, pullTemplate.Spec.HostNetwork)
	require.NotContains(t, pullTemplate.Labels, "app", "the daemon's Services must not select it")
}
