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

func (r *reader) readConfig(root *yaml.Node) {
	var d document[configSpec]
	r.decode(root, &d)
	spec := &d.Spec
	edit := FileEdit{Name: d.Metadata.Name, App: spec.App}
	choices := []string{string(EachValue), string(ToJSON), string(ToBase64), string(ToSecret)}
	for name := range strings.SplitSeq(spec.Process, "|") {
		if name = strings.TrimSpace(name); slices.Contains(choices, name) && !slices.Contains(edit.Process, Processor(name)) {
			edit.Process = append(edit.Process, Processor(name))
		} else if name != "" {
			r.failf(r.lines[&spec.Process], "the processor %q is unknown or repeated: %s", name, orChoose(name, choices))
		}
	}
	if spec.App != "" {
		r.checkAppName(r.lines[&spec.App], spec.App)
	}
	r.cluster.Configs = append(r.cluster.Configs, r.fileEdit(edit, root.Line, &spec.Path, &spec.Strategy, &spec.Data))
}

func (r *reader) readApplication(root *yaml.Node) {
	var d document[applicationSpec]
	r.decode(root, &d)
	a := &r.cluster.Application
	if len(d.Spec.Commands) > 0 {
		a.Commands = d.Spec.Commands
	}
	a.Launch = launchList(d.Spec.Launch)
	seen := map[string]bool{}
	for i := range d.Spec.Apps {
		spec := &d.Spec.Apps[i]
		r.checkAppName(r.lines[spec], spec.Name)
		if seen[spec.Name] {
			r.failf(r.lines[spec], "the application %q is listed twice: merge the two entries", spec.Name)
		}
		seen[spec.Name] = true
		app := App{Name: spec.Name, Env: orNil(spec.Env), Commands: spec.Launch.Commands}
		for j := range spec.Files {
			file := &spec.Files[j]
			app.Files = append(app.Files, r.fileEdit(FileEdit{App: spec.Name}, r.lines[file], &file.Path, &file.Strategy, &file.Data))
		}
		a.Apps = append(a.Apps, app)
	}
}

// launchList keeps nil apart from empty. sealer spells "none" as a list with one empty name.
func launchList(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func (r *reader) checkAppName(line int, name string) {
	if !hostName.MatchString(name) {
		r.failf(line, "%q cannot name an application: use the name that it has in the Kubefile", name)
	}
}

// fileEdit completes edit from the fields that a Config and an application's file share.
func (r *reader) fileEdit(edit FileEdit, line int, file, strategy, data *string) FileEdit {
	// sealer takes a leading slash to mean the top of the image.
	edit.Path, edit.Data = path.Clean(strings.TrimLeft(*file, "/")), *data
	if edit.Path == "." || !fs.ValidPath(edit.Path) || strings.ContainsAny(edit.Path, "\\\x00") {
		r.failf(cmp.Or(r.lines[file], line), "the path %q names no file within the image: write one such as manifests/app.yaml", *file)
	}
	choices := []string{strategyOverwrite, strategyMerge}
	if !slices.Contains(choices, cmp.Or(*strategy, strategyOverwrite)) {
		r.failf(r.lines[strategy], "the strategy %q is unknown: %s", *strategy, orChoose(*strategy, choices))
	}
	edit.Merge = *strategy == strategyMerge
	if edit.Data == "" {
		r.failf(line, "the change to %q has no data: add it", edit.Path)
	} else if edit.Merge || len(edit.Process) > 0 {
		r.checkData(r.lines[data], edit)
	}
	return edit
}

// checkData finds what would fail on any file. YAML within the data counts towards the file's limits.
func (r *reader) checkData(line int, edit FileEdit) {
	inner := reader{values: r.values, textSize: r.textSize}
	inner.documents(edit.Data)
	if r.spend(line, inner.values-r.values, inner.textSize-r.textSize) {
		_, err := edit.Apply([]byte("{}"))
		r.problems.add(r.origin(line), err)
	}
}
