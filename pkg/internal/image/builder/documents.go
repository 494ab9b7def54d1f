package builder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
)

// document is a manifest or a daemon whose images are not pinned yet.
type document struct {
	name    string
	objects []manifest.Object
	// sourceFile is the file that it came from, and empty if it is inherited from the image in FROM.
	sourceFile string
}

func inheritDocuments(base *image.Image, manifests []image.Manifest) ([]document, error) {
	documents := make([]document, len(manifests))
	for i, m := range manifests {
		objects, err := manifest.Parse(m.Name+" of "+base.Name, []byte(m.YAML))
		if err != nil {
			return nil, err
		}
		documents[i] = document{name: m.Name, objects: objects}
	}
	return documents, nil
}

// addDocuments implements MANIFEST and DAEMON.
func (b *build) addDocuments(l expandedInstruction) error {
	from, err := b.openContext(l)
	if err != nil {
		return err
	}
	defer from.Close()
	for _, pattern := range l.args {
		matches, err := from.match(pattern)
		if err != nil {
			return err
		}
		for _, in := range slices.Concat(matches...) {
			if err := b.addDocument(in, l.Keyword == kubefile.Daemon); err != nil {
				return err
			}
		}
	}
	return nil
}

// addDocument adds a file. In a DAEMON file, the objects that are not daemons become a manifest.
func (b *build) addDocument(in inputFile, isDaemonFile bool) error {
	if in.size > image.MaxDocumentSize {
		return fmt.Errorf("%s has %d bytes, and the limit for a manifest is %d", in.displayName, in.size, image.MaxDocumentSize)
	}
	var data bytes.Buffer
	if err := in.write(&data); err != nil {
		return err
	}
	objects, err := manifest.Parse(in.displayName, data.Bytes())
	switch {
	case err != nil:
		return err
	case isDaemonFile && !slices.ContainsFunc(objects, manifest.Object.IsDaemon):
		return fmt.Errorf("%s contains no DaemonSet or UnitedDaemonSet: use MANIFEST for it", in.displayName)
	case len(objects) == 0:
		return fmt.Errorf("%s contains no Kubernetes object", in.displayName)
	}
	rest := document{name: strings.TrimSuffix(in.name, path.Ext(in.name)), sourceFile: in.displayName}
	if isDaemonFile {
		rest.name = "daemons/" + rest.name
	}
	for _, object := range objects {
		if !isDaemonFile || !object.IsDaemon() {
			rest.objects = append(rest.objects, object)
			continue
		}
		daemon, err := object.ToUnitedDaemonSet()
		if err != nil {
			return err
		}
		if b.daemons, err = addOrReplace(b.daemons, document{name: daemon.GetName(), objects: []manifest.Object{daemon}, sourceFile: object.Location()}); err != nil {
			return err
		}
	}
	if len(rest.objects) > 0 {
		b.manifests, err = addOrReplace(b.manifests, rest)
	}
	return err
}

// addOrReplace appends a document, or replaces an inherited one with the same name.
func addOrReplace(documents []document, d document) ([]document, error) {
	at := slices.IndexFunc(documents, func(existing document) bool { return existing.name == d.name })
	switch {
	case at < 0:
		return append(documents, d), nil
	case documents[at].sourceFile != "":
		return nil, fmt.Errorf("%s and %s are both named %q: rename one", documents[at].sourceFile, d.sourceFile, d.name)
	}
	documents[at] = d
	return documents, nil
}

// pinDocuments runs last, so that inherited documents use the containers that replaced the base image's.
func (b *build) pinDocuments(ctx context.Context) (err error) {
	if b.image.Manifests, err = b.pinAll(ctx, b.manifests); err != nil {
		return err
	}
	b.image.Daemons, err = b.pinAll(ctx, b.daemons)
	return err
}

func (b *build) pinAll(ctx context.Context, documents []document) ([]image.Manifest, error) {
	var pinned []image.Manifest
	for _, d := range documents {
		refs, err := manifest.FindImages(d.objects)
		if err != nil {
			return nil, err
		}
		for _, ref := range refs {
			name := ref.Name
			// An inherited document may be pinned to an image that a CONTAINER instruction has replaced. Without the
			// tag and digest, the name matches the replacement.
			if _, err := container.Find(b.replacedContainers, name); err == nil && d.sourceFile == "" && name.Digest != "" {
				name = container.Name{Repository: name.Repository}
			}
			c, err := b.bundleContainer(ctx, name)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", ref.Location(), err)
			}
			ref.Pin(c.PinnedName())
		}
		text, err := manifest.Encode(d.objects)
		if err != nil {
			return nil, err
		}
		pinned = append(pinned, image.Manifest{Name: d.name, YAML: text})
	}
	return pinned, nil
}

// bundleRequiredImages adds the container images that the applications and the image commands use.
func (b *build) bundleRequiredImages(ctx context.Context) error {
	for _, arch := range b.arches {
		images, err := launch.RequiredImages(ctx, &b.image, b.blobs, arch, b.warn)
		if err != nil {
			return fmt.Errorf("%s: %w", b.file.Name, err)
		}
		for _, required := range images {
			if _, err := b.bundleContainer(ctx, required.Name); err != nil {
				return fmt.Errorf("%s: %w", required.Location, err)
			}
		}
	}
	return nil
}

// bundleContainer returns the container for a name, and adds it to the image if it is missing.
func (b *build) bundleContainer(ctx context.Context, name container.Name) (image.ContainerImage, error) {
	c, err := container.Find(b.image.Containers, name)
	if !errors.Is(err, container.ErrNotBundled) {
		return c, err
	}
	if c, err = container.Find(b.replacedContainers, name); err != nil {
		if c, err = b.pullContainer(ctx, name); err != nil {
			return c, fmt.Errorf("no CONTAINER provides the image, and %w", err)
		}
	}
	b.image.Containers = append(b.image.Containers, c)
	return c, nil
}
