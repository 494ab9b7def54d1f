package clusterfile

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	strategyOverwrite = "overwrite"
	strategyMerge     = "merge"
)

// readConfig reads a document of the kind Config, which changes one file of the cluster image.
func (r *reader) readConfig(root *yaml.Node) {
	var d document[configSpec]
	r.decode(root, &d)
	spec := &d.Spec
	edit := FileEdit{Name: d.Metadata.Name, App: spec.App}
	// "process" lists the processors that convert the data, such as "value|toBase64". With "value", the later ones
	// convert each value of a mapping instead of the whole text.
	choices := []string{string(EachValue), string(ToJSON), string(ToBase64), string(ToSecret)}
	for name := range strings.SplitSeq(spec.Process, "|") {
		if name = strings.TrimSpace(name); slices.Contains(choices, name) && !slices.Contains(edit.Process, Processor(name)) {
			edit.Process = append(edit.Process, Processor(name))
		} else if name != "" {
			r.failf(r.valueLines[&spec.Process], "the processor %q is unknown or repeated: %s", name, suggestChoice(name, choices))
		}
	}
	if spec.App != "" {
		r.checkAppName(r.valueLines[&spec.App], spec.App)
	}
	r.cluster.Configs = append(r.cluster.Configs, r.readFileEdit(edit, root.Line, &spec.Path, &spec.Strategy, &spec.Data))
}

func (r *reader) readApplication(root *yaml.Node) {
	var d document[applicationSpec]
	r.decode(root, &d)
	a := &r.cluster.Application
	if len(d.Spec.Commands) > 0 {
		a.Commands = d.Spec.Commands
	}
	a.Launch = removeEmptyNames(d.Spec.Launch)
	seen := map[string]bool{}
	for i := range d.Spec.Apps {
		spec := &d.Spec.Apps[i]
		r.checkAppName(r.valueLines[spec], spec.Name)
		if seen[spec.Name] {
			r.failf(r.valueLines[spec], "the application %q is listed twice: merge the two entries", spec.Name)
		}
		seen[spec.Name] = true
		app := App{Name: spec.Name, Env: nilIfEmpty(spec.Env), Commands: spec.Launch.Commands}
		for j := range spec.Files {
			file := &spec.Files[j]
			app.Files = append(app.Files, r.readFileEdit(FileEdit{App: spec.Name}, r.valueLines[file], &file.Path, &file.Strategy, &file.Data))
		}
		a.Apps = append(a.Apps, app)
	}
}

// removeEmptyNames preserves the difference between nil and empty. sealer, the cluster installer whose Clusterfiles
// yurtadm also reads, writes "none" as a list with one empty name.
func removeEmptyNames(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func (r *reader) checkAppName(line int, name string) {
	if !hostNamePattern.MatchString(name) {
		r.failf(line, "%q is not a valid application name: use its name from the Kubefile", name)
	}
}

// readFileEdit completes edit from the fields that a Config and an application's file share.
func (r *reader) readFileEdit(edit FileEdit, line int, file, strategy, data *string) FileEdit {
	// In sealer, a leading slash means the root of the image.
	edit.Path, edit.Data = path.Clean(strings.TrimLeft(*file, "/")), *data
	if edit.Path == "." || !fs.ValidPath(edit.Path) || strings.ContainsAny(edit.Path, "\\\x00") {
		r.failf(cmp.Or(r.valueLines[file], line), "the path %q is not a file path inside the image: write one such as manifests/app.yaml", *file)
	}
	choices := []string{strategyOverwrite, strategyMerge}
	if !slices.Contains(choices, cmp.Or(*strategy, strategyOverwrite)) {
		r.failf(r.valueLines[strategy], "the strategy %q is unknown: %s", *strategy, suggestChoice(*strategy, choices))
	}
	edit.Merge = *strategy == strategyMerge
	if edit.Data == "" {
		r.failf(line, "the change to %q has no data: add it", edit.Path)
	} else if edit.Merge || len(edit.Process) > 0 {
		r.checkData(r.valueLines[data], edit)
	}
	return edit
}

// checkData reports errors in the data that would occur with any target file. YAML inside the data counts towards
// the Clusterfile's limits.
func (r *reader) checkData(line int, edit FileEdit) {
	inner := reader{valueCount: r.valueCount, textSize: r.textSize}
	inner.parseDocuments(edit.Data)
	if r.countTowardSizeLimits(line, inner.valueCount-r.valueCount, inner.textSize-r.textSize) {
		_, err := edit.Apply([]byte("{}"))
		r.problems.add(r.location(line), err)
	}
}
