package source

import (
	"cmp"
	"context"
	"crypto"
	"fmt"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
)

// ClusterImage is an open cluster image.
type ClusterImage struct {
	Image      *image.Image
	Blobs      image.Blobs
	Signatures sign.Signatures
	// Archive is the path of the image's archive, or empty if it was not opened from a file.
	Archive string
	// Closer is closed with the image. It may be nil.
	Closer io.Closer

	// baseImage names the older image whose files and layers a partial archive omits. storeName is the
	// image's name in the local store.
	baseImage, storeName string
	// compression is the compression format of Archive.
	compression types.MediaType
}

// Close releases the blobs. It is safe to call more than once.
func (c *ClusterImage) Close() error {
	closer := c.Closer
	if c.Closer = nil; closer == nil {
		return nil
	}
	return closer.Close()
}

// VerifyFiles checks that every file decompresses to its recorded size and digest. Open does not check that.
func (c *ClusterImage) VerifyFiles(ctx context.Context) error {
	for _, file := range c.Image.AllFiles() {
		if err := file.Unpack(ctx, io.Discard, c.Blobs); err != nil {
			return fmt.Errorf("%s: %w", cmp.Or(c.Archive, c.Image.Name), err)
		}
	}
	return nil
}

// readClusterImage loads the image at root, with its signatures if they are among entries.
func readClusterImage(ctx context.Context, blobs image.Blobs, root v1.Descriptor, entries []v1.Descriptor) (*ClusterImage, error) {
	img, err := image.Load(ctx, blobs, root)
	if err != nil {
		return nil, err
	}
	c := &ClusterImage{Image: img, Blobs: blobs}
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

// entries returns the image's entries for an OCI layout index, and the blobs that they reference.
func (c *ClusterImage) entries(name string) ([]v1.Descriptor, image.Blobs, error) {
	entries := []v1.Descriptor{image.WithName(c.Image.Root, name)}
	if len(c.Signatures) == 0 {
		return entries, c.Blobs, nil
	}
	generated := image.MemoryBlobs{}
	signatures, err := c.Signatures.Write(generated)
	return append(entries, image.WithName(signatures, sign.Tag(c.Image.Root.Digest))), image.UnionBlobs{generated, c.Blobs}, err
}

// IsSavedIn reports whether an archive already holds the whole image, intact and under its name.
func (c *ClusterImage) IsSavedIn(ctx context.Context, path string) bool {
	saved, err := Options{}.openArchive(ctx, path)
	if err != nil {
		return false
	}
	defer saved.Close()
	return saved.Image.Root.Digest == c.Image.Root.Digest && saved.Image.Name == c.Image.Name && saved.baseImage == "" &&
		saved.Image.Verify(ctx, saved.Blobs) == nil
}

// Save writes the image to an archive. If base is set, the archive is partial: it omits the files and layers of
// that image. It still contains every manifest, so it can be inspected alone. The file extension selects the
// compression, except that the image's own archive keeps its current compression.
func (c *ClusterImage) Save(ctx context.Context, path string, base *ClusterImage) error {
	content, err := c.archiveContent(ctx, base)
	if err != nil {
		return err
	}
	return c.writeArchive(ctx, path, content)
}

// archiveContent has the entries of an archive's index, the blobs to write, and their source.
type archiveContent struct {
	roots, blobsToWrite []v1.Descriptor
	blobs               image.Blobs
}

func (c *ClusterImage) archiveContent(ctx context.Context, base *ClusterImage) (archiveContent, error) {
	entries, blobs, err := c.entries(c.Image.Name)
	if err != nil {
		return archiveContent{}, err
	}
	all, err := image.Walk(ctx, blobs, entries...)
	if err != nil {
		return archiveContent{}, err
	}
	if base != nil {
		old, err := image.Walk(ctx, base.Blobs, base.Image.Root)
		if err != nil {
			return archiveContent{}, err
		}
		all = slices.DeleteFunc(all, func(desc v1.Descriptor) bool {
			return (desc.MediaType == image.FileType || desc.MediaType.IsLayer()) &&
				slices.ContainsFunc(old, func(existing v1.Descriptor) bool { return existing.Digest == desc.Digest })
		})
		entries[0].Annotations[baseImageAnnotation] = base.Image.Name + "@" + base.Image.Root.Digest.String()
	}
	return archiveContent{entries, all, blobs}, nil
}

func (c *ClusterImage) writeArchive(ctx context.Context, path string, content archiveContent) error {
	compression := compressionFor(path)
	if path == c.Archive {
		compression = c.compression
	}
	write := func(w io.Writer) error {
		return layout.WriteArchive(ctx, w, content.blobs, content.roots, content.blobsToWrite)
	}
	return layout.WriteFile(path, func(w io.Writer) error {
		if err := compress(w, compression, write); err != nil || path != c.Archive {
			return err
		}
		return c.Close() // Windows does not replace an open file
	})
}

// Sign adds a signature, and writes it back to where the image was opened from.
func (c *ClusterImage) Sign(ctx context.Context, signer crypto.Signer, store LocalStore) (err error) {
	if c.baseImage != "" {
		return fmt.Errorf("%s is a partial archive based on %s: sign the full image, then save it again", c.Archive, c.baseImage)
	}
	if c.Signatures, err = c.Signatures.Sign(signer, c.Image); err != nil {
		return err
	}
	if c.Archive != "" {
		return c.Save(ctx, c.Archive, nil)
	}
	return store.Add(ctx, c.storeName, c)
}
