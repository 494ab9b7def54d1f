package launch

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// TemplateSuffix marks a file that is rendered with the environment variables, and stored without the suffix.
const TemplateSuffix = ".tmpl"

// workspace is an image's applications and its files under image.WorkDir, with templates rendered and the
// Clusterfile's overrides applied.
type workspace struct {
	image *image.Image
	env   map[string]string
	apps  []image.Application
	files map[string]image.File
	// generated holds the content of rendered and edited files.
	generated image.MemoryBlobs
	blobs     image.Blobs
}

func newWorkspace(ctx context.Context, img *image.Image, blobs image.Blobs, arch string, overrides Overrides) (*workspace, error) {
	if _, ok := img.Files[arch]; !ok {
		return nil, fmt.Errorf("the image %s is not built for %s", img.Name, arch)
	}
	w := &workspace{image: img, env: mergeEnv(img.Env, overrides.Env), files: map[string]image.File{}, generated: image.MemoryBlobs{}}
	w.blobs = image.UnionBlobs{w.generated, blobs}
	for _, app := range img.Applications {
		app.Env = mergeEnv(img.Env, app.Env, overrides.Env, overrides.AppEnv[app.Name])
		if commands, ok := overrides.AppCommands[app.Name]; ok {
			app.Commands = commands
		}
		w.apps = append(w.apps, app)
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(overrides.AppEnv)), slices.Sorted(maps.Keys(overrides.AppCommands))) {
		if _, err := w.findApplication(name); err != nil {
			return nil, err
		}
	}
	for _, file := range img.Workspace[arch] {
		w.files[file.Path] = file
	}
	for _, dir := range []string{"etc", "charts", "manifests"} {
		if err := w.renderTemplates(ctx, path.Join(image.WorkDir, dir), image.Application{Env: w.env}); err != nil {
			return nil, err
		}
	}
	for i, app := range w.apps {
		if err := w.renderTemplates(ctx, app.Dir(), app); err != nil {
			return nil, err
		}
		if len(app.Commands) > 0 {
			w.exposeValuesFiles(&w.apps[i])
		}
	}
	for _, override := range overrides.Files {
		if err := w.overrideFile(ctx, override, overrides.RejectMergeIntoMissingFile); err != nil {
			return nil, fmt.Errorf("changing %s: %w", override.Path, err)
		}
	}
	return w, nil
}

func mergeEnv(layers ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

func (w *workspace) findApplication(name string) (image.Application, error) {
	var names []string
	for _, app := range w.apps {
		if app.Name == name {
			return app, nil
		}
		names = append(names, app.Name)
	}
	return image.Application{}, fmt.Errorf("the image has no application %q: it has %q", name, names)
}

// displayPath returns a path relative to the workspace, as it is written in the Kubefile.
func displayPath(name string) string { return strings.TrimPrefix(name, image.WorkDir+"/") }

func (w *workspace) read(ctx context.Context, name string) ([]byte, error) {
	file, ok := w.files[name]
	switch {
	case !ok:
		return nil, fmt.Errorf("the image has no file %s", displayPath(name))
	case file.Size > image.MaxDocumentSize:
		return nil, fmt.Errorf("%s has %d bytes, and the limit for a manifest, template or chart file is %d", displayPath(name), file.Size, image.MaxDocumentSize)
	}
	var data bytes.Buffer
	err := file.Unpack(ctx, &data, w.blobs)
	return data.Bytes(), err
}

// write adds a file that may contain the Clusterfile's secrets, so only root may read it.
func (w *workspace) write(name string, mode fs.FileMode, data []byte) error {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
	if err != nil {
		return err
	}
	defer encoder.Close()
	plain := image.MemoryBlobs{}.Add("", data)
	w.files[name] = image.File{
		Path: name, Mode: mode&0o100 | 0o600, Role: image.ControlPlanes,
		Size: plain.Size, Digest: plain.Digest, Blob: w.generated.Add(image.FileType, encoder.EncodeAll(data, nil)),
	}
	return nil
}

func (w *workspace) renderTemplates(ctx context.Context, dir string, app image.Application) error {
	for _, file := range image.FilesUnder(w.files, dir) {
		target, isTemplate := strings.CutSuffix(file.Path, TemplateSuffix)
		name := strings.TrimPrefix(file.Path, dir+"/")
		if !isTemplate || strings.HasSuffix(target, "/") || slices.Contains(app.VerbatimFiles, name) {
			continue
		}
		text, err := w.read(ctx, file.Path)
		// A UTF-8 byte order mark stays in the result. It is part of the digest of an application that is installed.
		if err == nil && !utf8.Valid(text) {
			text, err = textfile.ToUTF8WithoutBOM(text)
		}
		if err != nil {
			return err
		}
		isManifest := slices.Contains(app.Files, strings.TrimSuffix(name, TemplateSuffix)) || strings.HasPrefix(name, "templates/")
		// A template that reads .Values or .Release is left for Helm to render, with the variables defined at its top.
		if app.PerPool && isManifest && helmObjectPattern.Match(text) {
			text = defineVariables(text, app.Env)
		} else if text, err = executeTemplate(displayPath(file.Path), text, app.Env); err != nil {
			return err
		}
		delete(w.files, file.Path)
		if err := w.write(target, file.Mode, text); err != nil {
			return err
		}
	}
	return nil
}

func executeTemplate(name string, text []byte, env map[string]string) ([]byte, error) {
	functions := template.FuncMap{
		"b64enc": func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
		"b64dec": func(text string) (string, error) {
			data, err := base64.StdEncoding.DecodeString(text)
			return string(data), err
		},
	}
	parsed, err := template.New(name).Option("missingkey=zero").Funcs(functions).Parse(string(text))
	if err != nil {
		return nil, err
	}
	var rendered bytes.Buffer
	err = parsed.Execute(&rendered, env)
	return rendered.Bytes(), err
}

// exposeValuesFiles moves a chart's values files into its directory, for a command that installs it instead of Helm.
func (w *workspace) exposeValuesFiles(app *image.Application) {
	for _, name := range app.ValuesFiles {
		file := w.files[path.Join(app.Dir(), name)]
		delete(w.files, file.Path)
		file.Path = path.Join(app.Dir(), path.Base(name))
		w.files[file.Path] = file
	}
	app.ValuesFiles = nil
}

// loadManifests returns the objects of an application that consists of manifests.
func (w *workspace) loadManifests(ctx context.Context, app image.Application) (objects []manifest.Object, err error) {
	if app.Kind != image.Manifests {
		return nil, fmt.Errorf("it has the kind %q and no commands", app.Kind)
	}
	for _, file := range app.Files {
		more, err := w.parse(ctx, path.Join(app.Dir(), file))
		if err != nil {
			return nil, err
		}
		objects = append(objects, more...)
	}
	return objects, nil
}

func (w *workspace) parse(ctx context.Context, name string) ([]manifest.Object, error) {
	data, err := w.read(ctx, name)
	if err != nil {
		return nil, err
	}
	return manifest.Parse(displayPath(name), data)
}
