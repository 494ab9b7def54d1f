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

// document is a manifest or a daemon whose images are yet to be pinned.
type document struct {
	name    string
	objects []manifest.Object
	// origin is the file that it came from, and empty if it is inherited.
	origin string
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

// documents carries out MANIFEST and DAEMON.
func (b *build) documents(l line) error {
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

// addDocument adds a file. What stands beside the daemons in a daemon's file becomes a manifest.
func (b *build) addDocument(in input, pooled bool) error {
	if in.size > image.MaxDocument {
		return fmt.Errorf("%s has %d bytes, and a manifest may have %d", in.shown, in.size, image.MaxDocument)
	}
	var data bytes.Buffer
	if err := in.write(&data); err != nil {
		return err
	}
	objects, err := manifest.Parse(in.shown, data.Bytes())
	switch {
	case err != nil:
		return err
	case pooled && !slices.ContainsFunc(objects, manifest.Object.IsDaemon):
		return fmt.Errorf("%s holds neither a DaemonSet nor a UnitedDaemonSet: use MANIFEST for it", in.shown)
	case len(objects) == 0:
		return fmt.Errorf("%s holds no object", in.shown)
	}
	rest := document{name: strings.TrimSuffix(in.name, path.Ext(in.name)), origin: in.shown}
	if pooled {
		rest.name = "daemons/" + rest.name
	}
	for _, object := range objects {
		if !pooled || !object.IsDaemon() {
			rest.objects = append(rest.objects, object)
			continue
		}
		daemon, err := object.Pooled()
		if err != nil {
			return err
		}
		if b.daemons, err = put(b.daemons, document{name: daemon.GetName(), objects: []manifest.Object{daemon}, origin: object.Origin()}); err != nil {
			return err
		}
	}
	if len(rest.objects) > 0 {
		b.manifests, err = put(b.manifests, rest)
	}
	return err
}

// put appends a document, or puts it in the place of an inherited one of its name.
func put(documents []document, d document) ([]document, error) {
	at := slices.IndexFunc(documents, func(have document) bool { return have.name == d.name })
	switch {
	case at < 0:
		return append(documents, d), nil
	case documents[at].origin != "":
		return nil, fmt.Errorf("%s and %s are both called %q: rename one", documents[at].origin, d.origin, d.name)
	}
	documents[at] = d
	return documents, nil
}

// pinDocuments comes last, so that what is inherited follows a container that was replaced.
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
		uses, err := manifest.Images(d.objects)
		if err != nil {
			return nil, err
		}
		for _, use := range uses {
			name := use.Name
			if _, err := container.Find(b.replaced, name); err == nil && d.origin == "" && name.Digest != "" {
				name = container.Name{Repository: name.Repository}
			}
			c, err := b.bundle(ctx, name)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", use.Origin(), err)
			}
			use.Pin(c.Pinned())
		}
		text, err := manifest.Encode(d.objects)
		if err != nil {
			return nil, err
		}
		pinned = append(pinned, image.Manifest{Name: d.name, YAML: text})
	}
	return pinned, nil
}

func (b *build) bundleNeeds(ctx context.Context) error {
	for _, arch := range b.arches {
		needs, err := launch.Needs(ctx, &b.image, b.blobs, arch, b.warn)
		if err != nil {
			return fmt.Errorf("%s: %w", b.file.Name, err)
		}
		for _, need := range needs {
			if _, err := b.bundle(ctx, need.Name); err != nil {
				return fmt.Errorf("%s: %w", need.Origin, err)
			}
		}
	}
	return nil
}

// bundle returns the container for a name, and adds it to the image if need be.
func (b *build) bundle(ctx context.Context, name container.Name) (image.Container, error) {
	c, err := container.Find(b.image.Containers, name)
	if !errors.Is(err, container.ErrNotBundled) {
		return c, err
	}
	if c, err = container.Find(b.replaced, name); err != nil {
		if c, err = b.pull(ctx, name); err != nil {
			return c, fmt.Errorf("no CONTAINER provides the image, and %w", err)
		}
	}
	b.image.Containers = append(b.image.Containers, c)
	return c, nil
}
