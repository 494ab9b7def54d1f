package launch_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/builder"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
)

// poolChart returns an image's only per-pool application, as the controller reads it.
func poolChart(t *testing.T, inputs imagetest.Files, lines string, overrides launch.Overrides) *launch.PoolChart {
	built := build(t, inputs, lines)
	require.Empty(t, plan(t, built, launch.Overrides{}).Steps)
	loaded, err := image.Load(t.Context(), built.Blobs, built.Image.Root)
	require.NoError(t, err)
	charts, err := launch.PoolCharts(t.Context(), loaded, built.Blobs, overrides)
	require.NoError(t, err)
	require.Len(t, charts, 1)
	stored, err := charts[0].Encode()
	require.NoError(t, err)
	read, err := launch.DecodePoolChart(stored)
	require.NoError(t, err)
	require.Equal(t, charts[0].Revision(), read.Revision())
	return read
}

func renderInNorth(chart *launch.PoolChart, values string) (launch.Step, error) {
	return chart.Render(launch.Pool{Name: "north", Site: "market", Labels: map[string]string{"ring": "canary"}}, json.RawMessage(values), "v1.36.8")
}

func TestAPerPoolChartSeesItsPoolAndThePoolsValues(t *testing.T) {
	chart := poolChart(t, imagetest.Files{
		"till/Chart.yaml":         "{apiVersion: v2, name: till, version: 1.0.0}",
		"till/values.yaml":        "{colour: red, size: s}",
		"till/values.schema.json": `{"additionalProperties": false, "required": ["store"], "properties": {"store": {"type": "integer"}, "colour": {}, "size": {}}}`,
		"till/templates/d.yaml": imagetest.Daemon(`"{{ with .Values.yurtadm.pool }}{{ .name }}-{{ .site }}-{{ .labels.ring }}{{ end }}`+
			`-{{ .Values.colour }}-{{ .Values.size }}-{{ required "set store" .Values.store }}"`, "example.com/shop"),
		"prod.yaml": "{colour: green, size: m}",
	}, "APP --per-pool --pool-selector='kind in (shop)' --values=prod.yaml till local://till\nLAUNCH till", launch.Overrides{})
	// The chart has no appVersion, so its Version is the tag of its container image.
	require.Equal(t, []string{"1", "kind in (shop)"}, []string{chart.Version, chart.PoolSelector})

	step, err := renderInNorth(chart, `{"size": "l", "store": 12345678}`)
	require.NoError(t, err)
	require.Equal(t, "north-market-canary-green-l-12345678", objectNames(t, step))
	require.Equal(t, "till-north", step.Chart.Namespace)
	require.Contains(t, step.Manifest, "example.com/shop:1@sha256:")
	_, err = renderInNorth(chart, "")
	require.ErrorContains(t, err, "store")
}

func TestPerPoolManifestsAreTemplatesOnlyIfTheyReadHelmsValues(t *testing.T) {
	chart := poolChart(t, imagetest.Files{
		"a.yaml":      "\ufeff" + strings.ReplaceAll(object("ConfigMap", "{{ .Values.yurtadm.pool.name }}", ""), "\n", "\r\n"),
		"_b.yaml":     object("ConfigMap", "alerts", `text: "{{ $labels.job }} is down"`),
		"c.yaml.tmpl": object("ConfigMap", "{{ .PORT }}-{{ .Release.Namespace }}", ""),
		"d.yaml.tmpl": object("ConfigMap", "port-{{ .PORT }}", ""),
		"e.yaml":      object("StatefulSet", "db", "") + "spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}}",
	}, "ENV PORT=80\nAPP --per-pool till local://a.yaml local://_b.yaml local://c.yaml.tmpl local://d.yaml.tmpl local://e.yaml\nLAUNCH till",
		launch.Overrides{Env: map[string]string{"PORT": "81", "UNUSED": "hunter2"}, AppEnv: map[string]map[string]string{"of-another-image": nil}})
	step, err := renderInNorth(chart, "")
	require.NoError(t, err)
	require.Equal(t, "north alerts 81-till-north port-81 db", objectNames(t, step))
	require.Contains(t, step.Manifest, "{{ $labels.job }} is down")
	require.NotContains(t, step.Manifest, "whenDeleted")
	for _, file := range chart.Files {
		require.NotContains(t, string(file.Data), "hunter2")
	}
}

func TestARevisionChangesOnlyWithItsOwnFilesAndImages(t *testing.T) {
	revision := func(name, more string) string {
		return poolChart(t, imagetest.Files{"d.yaml": imagetest.Daemon(name, "example.com/shop"), "other": "x"}, more+"\nAPP --per-pool till local://d.yaml\nLAUNCH till", launch.Overrides{}).Revision()
	}
	first := revision("till", "")
	require.Equal(t, first, revision("till", "CONTAINER example.com/unrelated:1 other\nENV UNUSED=1"))
	require.NotEqual(t, first, revision("till", "CONTAINER example.com/shop:1 other"))
	require.NotEqual(t, first, revision("renamed", ""))
}

func TestInvalidPerPoolApplicationsFailTheBuild(t *testing.T) {
	for lines, want := range map[string]string{
		"APP --pool-selector=a=b till local://fine.yaml":              "add --per-pool",
		"APP --per-pool --pool-selector=a=b=c till local://fine.yaml": "--pool-selector must select labels",
		"APP --per-pool --namespace=shops till local://fine.yaml":     "remove --namespace",
		"APP --per-pool Till local://fine.yaml":                       "lower-case letters",
		"CNI --per-pool till local://fine.yaml":                       "CNI has no flag --per-pool",
		"APP --per-pool till local://run.sh":                          "must be a Helm chart or a set of manifests",
		"APP --per-pool till local://fine.yaml\nAPPCMDS till true":    "without APPCMDS",
		"APP --per-pool till local://default.yaml":                    "Service s has the namespace default",
		"APP --per-pool till local://role.yaml":                       "ClusterRole r has no namespace",
		"APP --per-pool till local://nested.yaml":                     "give that a default in a values file",
		"APP --per-pool till local://broken.yaml":                     "broken.yaml:1: this is not a Kubernetes object",
	} {
		_, err := builder.Build(t.Context(), imagetest.Files{
			"Kubefile": "FROM scratch\n" + lines + "\nLAUNCH []", "run.sh": "true", "fine.yaml": object("Service", "s", ""), "broken.yaml": "replicas: 2",
			"default.yaml": object("Service", "s", "") + "  namespace: default", "role.yaml": object("ClusterRole", "r", ""),
			"nested.yaml": object("Service", "{{ .Values.printer.name }}", ""),
		}.Options(t))
		require.ErrorContains(t, err, want)
	}
}

func TestEveryPoolHasAValidNamespaceOfItsOwn(t *testing.T) {
	require.Equal(t, "till-north", launch.PoolNamespace("till", "north"))
	long, seen := strings.Repeat("a", 62), map[string]bool{}
	for _, pool := range []string{"a.b", "a-b", long + "x", long + "y", long[:46] + "." + long[:10]} {
		namespace := launch.PoolNamespace("till", pool)
		require.Empty(t, validation.IsDNS1123Label(namespace))
		require.False(t, seen[namespace])
		seen[namespace] = true
	}
}
