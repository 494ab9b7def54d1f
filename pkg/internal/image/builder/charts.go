package builder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/ignore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// valuesDir is where an application's values files are stored in its directory. Each has a numbered subdirectory, so
// that it does not replace a file of the same name.
const valuesDir = ".yurtadm-values"

// nameWithoutTemplateSuffix returns a file's name after the image's variables are rendered into it.
func nameWithoutTemplateSuffix(in inputFile) string {
	return strings.TrimSuffix(in.name, launch.TemplateSuffix)
}

// isChart reports whether the files of an APP's sources are a chart and its values files.
func isChart(sources [][]inputFile) bool {
	names := lists.Map(slices.Concat(sources...), nameWithoutTemplateSuffix)
	others := lists.Filter(names, func(name string) bool { return !launch.IsYAML(name) })
	return slices.Contains(names, launch.ChartFile) || len(others) == 1 && launch.IsPackagedChart(others[0])
}

// hasInstallCommand reports whether the Kubefile has an APPCMDS for an application.
func (b *build) hasInstallCommand(name string) bool {
	return slices.ContainsFunc(b.file.Instructions, func(i kubefile.Instruction) bool {
		return i.Keyword == kubefile.AppCmds && i.Args[0].Text() == name
	})
}

// describeChart fills in an application that Helm installs, and returns the files to store in its directory.
func (b *build) describeChart(ctx context.Context, l expandedInstruction, from *buildContext, app *image.Application, sources [][]inputFile) ([]inputFile, error) {
	if chartutil.ValidateReleaseName(app.Name) != nil {
		return nil, fmt.Errorf("%q cannot be the name of a Helm release: use up to 53 lower-case letters, digits, dashes and dots", app.Name)
	}
	if namespace, given := l.flags["namespace"]; given && namespace != metav1.NamespaceDefault {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return nil, fmt.Errorf("--namespace=%s is not a valid namespace: use up to 63 lower-case letters, digits and dashes", namespace)
		}
		app.Namespace = namespace
	}
	files, values, err := separateValues(sources)
	if err != nil {
		return nil, err
	}
	flagValues, err := b.fetchValues(ctx, from, l.flags["values"])
	if err != nil {
		return nil, err
	}
	app.Kind = image.Chart
	if len(files) == 1 && launch.IsPackagedChart(files[0].name) {
		app.Files = []string{files[0].name}
		// Earlier images have this file beside the chart. Another path would count as a change, and upgrade the chart.
		if len(values) == 1 && len(flagValues) == 0 && nameWithoutTemplateSuffix(values[0]) == launch.ValuesFile {
			return append(files, values...), nil
		}
	}
	for _, in := range files {
		// Only the chart's own YAML can use the image's variables. Another .tmpl file is for the program that it deploys.
		dir, _, nested := strings.Cut(in.name, "/")
		if in.name != nameWithoutTemplateSuffix(in) && (!launch.IsYAML(nameWithoutTemplateSuffix(in)) || nested && dir != "templates") {
			app.VerbatimFiles = append(app.VerbatimFiles, in.name)
		}
	}
	return append(files, addValuesFiles(app, slices.Concat(values, flagValues))...), nil
}

// addValuesFiles adds values files to an application, and returns them with the names under which to store them.
func addValuesFiles(app *image.Application, values []inputFile) (files []inputFile) {
	for i, in := range values {
		in.name = path.Join(valuesDir, strconv.Itoa(i+1), path.Base(in.name))
		files, app.ValuesFiles = append(files, in), append(app.ValuesFiles, nameWithoutTemplateSuffix(in))
	}
	return files
}

// separateValues returns the chart's own files without those that its .helmignore lists, and the YAML files that are
// listed beside the chart.
func separateValues(sources [][]inputFile) (files, values []inputFile, err error) {
	isChartFile := func(in inputFile) bool { return nameWithoutTemplateSuffix(in) == launch.ChartFile }
	chartFile := lists.Find(slices.Concat(sources...), func(in *inputFile) bool { return isChartFile(*in) })
	for _, source := range sources {
		if slices.ContainsFunc(source, isChartFile) {
			if source, err = dropIgnored(source); err != nil {
				return nil, nil, err
			}
			files = append(files, source...)
			continue
		}
		for _, in := range source {
			// If Chart.yaml is listed by itself, so are the chart's other files.
			listedOneByOne := chartFile != nil && !chartFile.fromDirectory && slices.Contains([]string{launch.ValuesFile, "requirements.yaml"}, nameWithoutTemplateSuffix(in))
			if launch.IsYAML(nameWithoutTemplateSuffix(in)) && (chartFile == nil || !in.fromDirectory) && !listedOneByOne {
				values = append(values, in)
			} else {
				files = append(files, in)
			}
		}
	}
	return files, values, nil
}

// fetchValues returns the files of --values, which is a comma-separated list.
func (b *build) fetchValues(ctx context.Context, from *buildContext, list string) (values []inputFile, err error) {
	for source := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		matches, err := b.fetch(ctx, from, strings.TrimPrefix(source, kubefile.LocalScheme), noChecksum)
		if err != nil {
			return nil, fmt.Errorf("--values: %w", err)
		}
		values = append(values, slices.Concat(matches...)...)
	}
	if slices.ContainsFunc(values, func(in inputFile) bool { return in.fromDirectory }) {
		return nil, errors.New("--values names a directory: list its files, or use a glob such as values/*.yaml")
	}
	return values, nil
}

// dropIgnored removes the files that Helm would not load from a chart's directory.
func dropIgnored(files []inputFile) ([]inputFile, error) {
	rules := ignore.Empty()
	if in := lists.Find(files, func(in *inputFile) bool { return in.name == ignore.HelmIgnore }); in != nil {
		var data bytes.Buffer
		if err := in.write(&data); err != nil {
			return nil, err
		}
		text, err := textfile.Decode(in.displayName, data.Bytes())
		if err != nil {
			return nil, err
		}
		if rules, err = ignore.Parse(strings.NewReader(textfile.UnixLines(text))); err != nil {
			return nil, fmt.Errorf("%s: %w", in.displayName, err)
		}
	}
	rules.AddDefaults()
	return lists.Filter(files, func(in inputFile) bool {
		for name := in.name; name != "."; name = path.Dir(name) {
			if rules.Ignore(name, fileKind{isDir: name != in.name}) {
				return false
			}
		}
		return true
	}), nil
}

// fileKind is the only part of a file's information that Helm's ignore rules read.
type fileKind struct {
	fs.FileInfo
	isDir bool
}

func (k fileKind) IsDir() bool { return k.isDir }
