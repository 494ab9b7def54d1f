package source

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
)

// Cluster is an open cluster image.
type Cluster struct {
	Image      *image.Image
	Blobs      image.Blobs
	Signatures sign.Signatures
	// Archive is the path of the file that the image is read from, if it is.
	Archive string
	// Holder is closed with the image. It may be nil.
	Holder io.Closer

	// since is the image that a partial archive builds on, and stored the name in the local store.
	since, stored string
}

// Close releases the blobs. It may be called again.
func (c *Cluster) Close() error {
	holder := c.Holder
	if c.Holder = nil; holder == nil {
		return nil
	}
	return holder.Close()
}

// Unpack checks what Open does not: that every file unpacks to its stated size and digest.
func (c *Cluster) Unpack(ctx context.Context) error {
	for _, file := range c.Image.AllFiles() {
		if err := file.Unpack(ctx, io.Discard, c.Blobs); err != nil {
			return fmt.Errorf("%s: %w", cmp.Or(c.Archive, c.Image.Name), err)
		}
	}
	return nil
}

// read loads the image at root, with its signatures if they are among entries.
func read(ctx context.Context, blobs image.Blobs, root v1.Descriptor, entries []v1.Descriptor) (*Cluster, error) {
	img, err := image.Load(ctx, blobs, root)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Image: img, Blobs: blobs}
	if at := indexOf(entries, sign.Tag(root.Digest)); at >= 0 {
		if c.Signatures, err = sign.Read(ctx, blobs, entries[at]); err != nil {
			return nil, fmt.Errorf("signature: %w", err)
		}
	}
	return c, nil
}

func indexOf(entries []v1.Descriptor, name string) int {
	return slices.IndexFunc(entries, func(entry v1.Descriptor) bool { return nameOf(entry) == name })
}

func nameOf(entry v1.Descriptor) string { return entry.Annotations[image.NameAnnotation] }

// entries returns what an OCI layout lists for the image, and blobs that hold it all.
func (c *Cluster) entries(name string) ([]v1.Descriptor, image.Blobs, error) {
	entries := []v1.Descriptor{image.Named(c.Image.Root, name)}
	if len(c.Signatures) == 0 {
		return entries, c.Blobs, nil
	}
	made := image.Memory{}
	signatures, err := c.Signatures.Write(made)
	return append(entries, image.Named(signatures, sign.Tag(c.Image.Root.Digest))), image.Union{made, c.Blobs}, err
}

// SavedIn reports whether an archive already holds the whole image, undamaged and under its name.
func (c *Cluster) SavedIn(ctx context.Context, path string) bool {
	saved, err := Options{}.openArchive(ctx, path)
	if err != nil {
		return false
	}
	defer saved.Close()
	return saved.Image.Root.Digest == c.Image.Root.Digest && saved.Image.Name == c.Image.Name && saved.since == "" &&
		saved.Image.Verify(ctx, saved.Blobs) == nil
}

// Save writes the image to an archive. With since, it leaves out the files and layers which that
// image has. The result still holds every manifest, so it can be inspected alone.
func (c *Cluster) Save(ctx context.Context, path string, since *Cluster) error {
	entries, blobs, err := c.entries(c.Image.Name)
	if err != nil {
		return err
	}
	all, err := image.Walk(ctx, blobs, entries...)
	if err != nil {
		return err
	}
	if since != nil {
		old, err := image.Walk(ctx, since.Blobs, since.Image.Root)
		if err != nil {
			return err
		}
		all = slices.DeleteFunc(all, func(desc v1.Descriptor) bool {
			return (desc.MediaType == image.FileType || desc.MediaType.IsLayer()) &&
				slices.ContainsFunc(old, func(had v1.Descriptor) bool { return had.Digest == desc.Digest })
		})
		entries[0].Annotations[sinceAnnotation] = since.Image.Name + "@" + since.Image.Root.Digest.String()
	}
	return layout.WriteFile(path, func(w io.Writer) error {
		if err := layout.WriteArchive(ctx, w, blobs, entries, all); err != nil || path != c.Archive {
			return err
		}
		return c.Close() // Windows does not replace an open file
	})
}

// Sign adds a signature, and writes it back to where the image was opened from.
func (c *Cluster) Sign(ctx context.Context, signer crypto.Signer, store Store) (err error) {
	if c.since != "" {
		return fmt.Errorf("%s holds only what %s lacks: sign the whole image, then save it again", c.Archive, c.since)
	}
	if c.Signatures, err = c.Signatures.Sign(signer, c.Image); err != nil {
		return err
	}
	if c.Archive != "" {
		return c.Save(ctx, c.Archive, nil)
	}
	return store.Add(ctx, c.stored, c)
}

// Push uploads the image to a registry, and adds its signatures to those that are there.
func (c *Cluster) Push(ctx context.Context, ref string, opts Options) error {
	name, repository, err := opts.remote(ref)
	if err != nil {
		return err
	}
	if name.Tag == "" || name.Digest != "" {
		return fmt.Errorf("%s: push to a tag, without a digest", ref)
	}
	repository = repository.Origin()
	// The signatures go first, so that whoever sees the tag can check it.
	if len(c.Signatures) > 0 {
		there, err := pullSignatures(ctx, repository, c.Image.Root.Digest)
		if err != nil {
			return err
		}
		if all := there.With(c.Signatures); len(all) > len(there) {
			made := image.Memory{}
			manifest, err := all.Write(made)
			if err != nil {
				return err
			}
			if err := repository.Push(ctx, made, manifest, sign.Tag(c.Image.Root.Digest)); err != nil {
				return err
			}
		}
	}
	return repository.Push(ctx, c.Blobs, c.Image.Root, name.Tag)
}

func pullSignatures(ctx context.Context, repository *registry.Repository, root v1.Hash) (sign.Signatures, error) {
	manifest, err := repository.Resolve(ctx, sign.Tag(root))
	// A mirror's "not found" counts, also if the registry behind it is out of reach.
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return sign.Read(ctx, repository, manifest)
}

func (o Options) remote(ref string) (container.Name, *registry.Repository, error) {
	if !IsRemote(ref) {
		return container.Name{}, nil, fmt.Errorf("%s names no registry: write it like registry.example.com/site:v1", ref)
	}
	name, err := container.ParseName(ref)
	if err != nil {
		return name, nil, err
	}
	if name.Tag == "" && name.Digest == "" {
		return name, nil, fmt.Errorf("%s has neither tag nor digest: add one", ref)
	}
	repository, err := o.repository(name)
	return name, repository, err
}

func (o Options) repository(name container.Name) (*registry.Repository, error) {
	client, err := registry.New(o.Registry)
	if err != nil {
		return nil, err
	}
	return client.Repository(name.Repository)
}

func resolve(ctx context.Context, repository *registry.Repository, name container.Name) (v1.Descriptor, error) {
	if name.Digest != "" {
		return registry.Describe(ctx, repository, name.Digest)
	}
	return repository.Resolve(ctx, name.Tag)
}
