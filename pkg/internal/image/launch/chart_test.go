package launch_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/builder"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
)

// chart's DaemonSet is named after the release and the values colour and size.
func chart() imagetest.Files {
	return imagetest.Files{
		"shop/Chart.yaml":           "{apiVersion: v2, name: shop, version: 1.0.0, dependencies: [{name: db, version: 1.0.0, condition: db.enabled}]}",
		"shop/values.yaml":          "{colour: red, size: s, db: {enabled: false}}",
		"shop/crds/crd.yaml":        object("CustomResourceDefinition", "crd", ""),
		"shop/templates/NOTES.txt":  "Thank you.",
		"shop/templates/d.yaml":     imagetest.Daemon(`"{{ .Release.Name }}-{{ .Values.colour }}-{{ .Values.size }}"`, "example.com/shop:1"),
		"shop/templates/s.yaml":     object("Secret", "{{ .Capabilities.KubeVersion }}", `password: "{{ randAlphaNum 20 }}"`),
		"shop/templates/pdb.yaml":   `{{ if .Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget" }}` + "\n" + object("PodDisruptionBudget", "pdb", "") + "{{ end }}",
		"shop/templates/after.yaml": object("Pod", "after", "helm.sh/hook: post-install"),
		"shop/templates/first.yaml": object("Pod", "first", "helm.sh/hook: pre-install"),
		"shop/templates/test.yaml":  object("Pod", "test", "helm.sh/hook: test") + "spec: {containers: [{image: example.com/not-bundled:1}]}",
		"shop/charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "shop/charts/db/templates/d.yaml": imagetest.Daemon("db", "example.com/db:3"),
	}
}

func replace(old, with string) func([]byte) ([]byte, error) {
	return func(text []byte) ([]byte, error) { return bytes.ReplaceAll(text, []byte(old), []byte(with)), nil }
}

func TestChartRendersToPinnedObjectsInHelmOrder(t *testing.T) {
	built := build(t, chart(), "APP web local://shop\nLAUNCH web")
	first := plan(t, built, launch.Overrides{})
	require.Equal(t, "pdb v1.36.8 web-red-s", objectNames(t, first.Steps[0]))
	require.Contains(t, first.Steps[0].Chart.CRDs, "name: crd")
	require.Contains(t, first.Steps[0].Manifest, built.Image.Containers[0].PinnedName())
	require.Empty(t, first.Steps[0].MissingImages)
	require.Empty(t, first.Files)

	again := plan(t, built, launch.Overrides{})
	require.NotEqual(t, first.Steps[0].Manifest, again.Steps[0].Manifest, "the chart generates a random password")
	require.Equal(t, first.Steps[0].InputsDigest, again.Steps[0].InputsDigest)

	edited := plan(t, built, launch.Overrides{Files: []launch.FileOverride{{Application: "web", Path: "values.yaml", Change: replace("false", "true")}}})
	require.Equal(t, "pdb v1.36.8 db web-red-s", objectNames(t, edited.Steps[0]))
	require.Equal(t, []string{"example.com/db:3"}, edited.Steps[0].MissingImages)
	require.NotEqual(t, first.Steps[0].InputsDigest, edited.Steps[0].InputsDigest)
}

func packagedChart(t *testing.T) string {
	var packaged bytes.Buffer
	w := gzip.NewWriter(&packaged)
	_, err := io.WriteString(w, chart().Tar(t))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packaged.String()
}

func TestValuesFilesAreMergedInOrder(t *testing.T) {
	const sizeXInUTF16 = "\xff\xfes\x00i\x00z\x00e\x00:\x00 \x00x\x00\r\x00\n\x00"
	for arguments, want := range map[string]string{
		"web local://shop local://values.yaml":                                             "web-blue-s",
		"web local://prod.yaml local://shop":                                               "web-green-l",
		"web local://shop local://prod.yaml local://values.yaml":                           "web-blue-l",
		"--values=values.yaml web local://shop local://prod.yaml":                          "web-blue-l",
		"--values=prod.yaml --values=local://values.yaml web local://shop":                 "web-blue-l",
		"--values=values.yaml,prod.yaml web local://shop.tgz":                              "web-green-l",
		"web local://shop.tgz local://env/values.yaml.tmpl":                                "web-pink-s",
		"--values=windows.yml web local://shop":                                            "web-red-x",
		"web local://shop/Chart.yaml local://shop/values.yaml local://d local://prod.yaml": "web-green-l",
	} {
		inputs := chart()
		inputs["shop.tgz"], inputs["values.yaml"], inputs["prod.yaml"] = packagedChart(t), "colour: blue", "{colour: green, size: l}"
		inputs["env/values.yaml.tmpl"], inputs["windows.yml"] = "colour: {{ .COLOUR }}", sizeXInUTF16
		inputs["d/templates/d.yaml"], inputs["d/charts/db/Chart.yaml"] = inputs["shop/templates/d.yaml"], inputs["shop/charts/db/Chart.yaml"]
		step := plan(t, build(t, inputs, "ENV COLOUR=pink\nAPP "+arguments+"\nLAUNCH web"), launch.Overrides{}).Steps[0]
		require.Contains(t, strings.Fields(objectNames(t, step)), want, arguments)
	}
}

func TestClusterfileOverridesValuesFiles(t *testing.T) {
	inputs := chart()
	inputs["values.yaml"], inputs["prod.yaml.tmpl"] = "size: l", "colour: {{ .COLOUR }}"
	built := build(t, inputs, "ENV COLOUR=blue\nAPP --values=values.yaml,prod.yaml.tmpl web local://shop\nLAUNCH web")
	require.Contains(t, objectNames(t, plan(t, built, launch.Overrides{Env: map[string]string{"COLOUR": "green"}}).Steps[0]), "web-green-l")
	for _, override := range []launch.FileOverride{{Application: "web", Path: "values.yaml"}, {Application: "web", Path: "prod.yaml"}, {Path: "application/apps/web/values.yaml"}} {
		override.Change, override.Merges = replace("blue", "pink"), true
		require.Contains(t, objectNames(t, plan(t, built, launch.Overrides{Files: []launch.FileOverride{override}, RejectMergeIntoMissingFile: true}).Steps[0]), "web-pink-l")
	}
	out, err := run(t, plan(t, built, launch.Overrides{AppCommands: map[string][]string{"web": {"cat values.yaml prod.yaml"}}}))
	require.NoError(t, err)
	require.Equal(t, "size: lcolour: blue", out)
}

func TestMergeIntoMisspelledPathSuggestsTheLikelyOne(t *testing.T) {
	built := build(t, chart(), "APP web local://shop\nLAUNCH web")
	for want, override := range map[string]launch.FileOverride{
		"changing value.yaml: the image has no such file to merge into: did you mean values.yaml?": {Application: "web", Path: "value.yaml"},
		"did you mean application/apps/web/values.yaml?":                                           {Path: "values.yaml"},
		"use the strategy overwrite":                                                               {Path: "etc/new.conf"},
	} {
		override.Change, override.Merges = replace("", ""), true
		_, err := launch.New(t.Context(), built.Image, built.Blobs, "amd64", launch.Overrides{Files: []launch.FileOverride{override}, RejectMergeIntoMissingFile: true})
		require.ErrorContains(t, err, want)
		plan(t, built, launch.Overrides{Files: []launch.FileOverride{override}})
	}
}

func TestChartKeepsItsOwnTemplateFilesAndLosesIgnoredFiles(t *testing.T) {
	const alert = `{{ define "title" }}{{ .Status | toUpper }}{{ end }}`
	inputs := chart()
	inputs["shop/.helmignore"], inputs["shop/private/key.pem"], inputs["shop/files/alert.tmpl"] = "\ufeff*.orig\r\nprivate/\r\n", "secret", alert
	inputs["shop/templates/d.yaml.orig"], inputs["shop/templates/.d.yaml.swp"] = imagetest.Daemon("stale", "example.com/stale:0"), "{{"
	inputs["shop/templates/alert.yaml.tmpl"] = object("ConfigMap", "{{ .NAME }}", "")
	inputs["shop/templates/files.yaml"] = object("ConfigMap", "files", `alert: {{ .Files.Get "files/alert.tmpl" | quote }}`)
	built := build(t, inputs, "ENV NAME=rendered\nAPP web local://shop\nLAUNCH web")
	step := plan(t, built, launch.Overrides{}).Steps[0]
	require.Equal(t, "pdb v1.36.8 rendered files web-red-s", objectNames(t, step))
	require.Contains(t, step.Manifest, alert)
	for _, file := range built.Image.AllFiles() {
		require.NotRegexp(t, "private|orig", file.Path)
	}
}

func TestNamespaceReachesTheChartAndItsDigest(t *testing.T) {
	inputs := chart()
	inputs["shop/templates/ns.yaml"] = object("ConfigMap", "in-{{ .Release.Namespace }}", "")
	plain := plan(t, build(t, inputs, "APP web local://shop\nLAUNCH web"), launch.Overrides{}).Steps[0]
	moved := plan(t, build(t, inputs, "APP --namespace=shops web local://shop\nLAUNCH web"), launch.Overrides{}).Steps[0]
	require.Equal(t, []string{"default", "shops"}, []string{plain.Chart.Namespace, moved.Chart.Namespace})
	require.Contains(t, objectNames(t, moved), "in-shops")
	require.NotEqual(t, plain.InputsDigest, moved.InputsDigest)
}

func TestChartOfAnEarlierImageWithoutAReleaseNameIsAppliedAsManifests(t *testing.T) {
	built := build(t, chart(), "APP web local://shop\nLAUNCH web")
	built.Image.Applications = []image.Application{{Name: "Web_1", Kind: image.Chart}}
	for i, file := range built.Image.Workspace["amd64"] {
		built.Image.Workspace["amd64"][i].Path = strings.Replace(file.Path, "/web/", "/Web_1/", 1)
	}
	step := plan(t, built, launch.Overrides{Launch: []string{"Web_1"}}).Steps[0]
	require.Nil(t, step.Chart)
	require.Equal(t, "crd first pdb v1.36.8 Web_1-red-s after", objectNames(t, step))
}

func TestInvalidChartFailsTheBuild(t *testing.T) {
	// Each case has the arguments of APP, and the path and content of one file to add or replace.
	for want, change := range map[string][3]string{
		"needs Kubernetes <1.30, and the image has v1.36.8": {"web local://shop", "shop/Chart.yaml", `{apiVersion: v2, name: shop, version: 1.0.0, kubeVersion: "<1.30"}`},
		"its dependency cache is missing":                   {"web local://shop", "shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0, dependencies: [{name: cache}]}"},
		"shop/templates/d.yaml:1":                           {"web local://shop", "shop/templates/d.yaml", `{{ required "set a host" .Values.host }}`},
		"/colour":                                           {"web local://shop", "shop/values.schema.json", `{"properties": {"colour": {"enum": ["blue"]}}}`},
		"example.com/migrate:2": {"web local://shop", "shop/templates/d.yaml",
			object("Pod", "migrate", "helm.sh/hook: pre-upgrade") + "spec: {containers: [{image: example.com/migrate:2}]}"},
		"v.yaml must be a YAML mapping of values":    {"web local://shop local://v.yaml", "v.yaml", "- a list"},
		"v.yaml is a Kubernetes object":              {"web local://shop local://v.yaml", "v.yaml", object("Secret", "extra", "")},
		"apply only to a Helm chart":                 {"--namespace=shop web local://v.yaml", "v.yaml", object("Secret", "extra", "")},
		"Kubefile:3: --values: v.yaml matches no":    {"--values=v.yaml web local://shop", "other", ""},
		"--values names a directory":                 {"--values=shop web local://shop", "other", ""},
		"--namespace=Shop is not a valid namespace":  {"--namespace=Shop web local://shop", "other", ""},
		"write flags before it":                      {"web --namespace=shop local://shop", "other", ""},
		`"Web" cannot be the name of a Helm release`: {"Web local://shop", "other", ""},
	} {
		inputs := chart()
		inputs[change[1]], inputs["Kubefile"] = change[2], "FROM scratch\nKUBERNETES v1.36.8\nAPP "+change[0]
		opts := inputs.Options(t)
		opts.Pinning = builder.RequirePinned
		_, err := builder.Build(t.Context(), opts)
		require.ErrorContains(t, err, want)
	}
}
