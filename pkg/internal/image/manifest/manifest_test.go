package manifest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const mixed = `# nothing but a comment
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: job, annotations: {image: "not/this:1"}}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          initContainers:
          - image: busybox
          containers:
          # - image: example.com/job:2
          - image: example.com/job:2
          volumes:
          - image: {reference: "example.com/data:3"}
--- # a list
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, data: {image: "logo:png"}}
- {apiVersion: example.com/v1, kind: Database, spec: {image: "postgres:17", guest: {image: ubuntu}}}
`

func TestImagesAreFoundWithTheirLinesAndOnlyThoseOfPodsArePinned(t *testing.T) {
	objects, err := Parse("all.yaml", []byte(mixed))
	require.NoError(t, err)
	refs, err := FindImages(objects)
	require.NoError(t, err)
	var found []string
	for _, ref := range refs {
		found = append(found, ref.Location()+" "+ref.Name.String())
		ref.Pin("pinned")
	}
	require.Equal(t, []string{
		"all.yaml:15 example.com/job:2",
		"all.yaml:12 docker.io/library/busybox:latest",
		"all.yaml:17 example.com/data:3",
		"all.yaml:23 docker.io/library/postgres:17",
	}, found)
	text, err := Encode(objects)
	require.NoError(t, err)
	require.Equal(t, 3, strings.Count(text, "pinned"))
	require.Contains(t, text, "image: postgres:17")
}

func TestEncodingKeepsValuesAsKubectlReadsThem(t *testing.T) {
	objects, err := Parse("f", []byte("\ufeffkind: X\r\napiVersion: v1\r\nbig: 9007199254740993\r\nmode: 0644\r\nquoted: 'on'\r\ntext: |\r\n  a\r\n  ---\r\n"))
	require.NoError(t, err)
	text, err := Encode(objects)
	require.NoError(t, err)
	require.Equal(t, "apiVersion: v1\nbig: 9007199254740993\nkind: X\nmode: 420\nquoted: \"on\"\ntext: |\n  a\n  ---\n", text)
}

func TestErrorInLaterDocumentReportsLineInFile(t *testing.T) {
	const first = "apiVersion: v1\nkind: X\n---\n"
	for text, want := range map[string]string{
		"a: b\n\tc: d":   "f: yaml: line 5",
		"\nreplicas: 3":  "f:5: this is not a Kubernetes object",
		"just some text": "f:4: this is not a Kubernetes object",
	} {
		_, err := Parse("f", []byte(first+text))
		require.ErrorContains(t, err, want)
	}
}

func convertDaemonSet(t *testing.T, spec string) (string, error) {
	objects, err := Parse("f", []byte("apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: agent}\nspec:\n  selector: {}\n"+spec))
	require.NoError(t, err)
	require.True(t, objects[0].IsDaemon())
	daemon, err := objects[0].ToUnitedDaemonSet()
	if err != nil {
		return "", err
	}
	return Encode([]Object{daemon})
}

func TestDaemonSetUpdateStrategyIsConverted(t *testing.T) {
	const template = "  template: {spec: {containers: [{name: a, image: b}]}}\n"
	for spec, want := range map[string]string{
		"  minReadySeconds: 7":               "  strategy:\n    minReadySeconds: 7\n  template:",
		"  updateStrategy: {type: OnDelete}": "  strategy:\n    type: OnRequest\n  template:",
		"  updateStrategy: {rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}}": "  strategy:\n    maxUnavailable: 10%\n  template:",
		"  updateStrategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 2}}":   "  strategy:\n    maxSurge: 2\n  template:",
	} {
		text, err := convertDaemonSet(t, template+spec)
		require.NoError(t, err)
		require.Contains(t, text, "kind: UnitedDaemonSet\nmetadata:\n  name: agent\n  namespace: default\nspec:\n"+want)
	}
}

func TestMisspelledOrEmptyDaemonIsRejected(t *testing.T) {
	_, err := convertDaemonSet(t, "  template: {spec: {pods: []}}")
	require.ErrorContains(t, err, `f:1: DaemonSet agent: strict decoding error: unknown field "spec.template.spec.pods"`)
	_, err = convertDaemonSet(t, "")
	require.ErrorContains(t, err, "needs a template with a container")
}
