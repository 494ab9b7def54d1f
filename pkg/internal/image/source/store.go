package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
)

// errNotInStore means that the local store has no image with that name.
var errNotInStore = errors.New("is not in the local store")

// LocalStore is the path of the local store on the operator's machine: an OCI layout of named cluster images.
type LocalStore string

var storeNamePattern = regexp.MustCompile(`^[A-Za-z0-9][\w.:/@+-]*$`)

func (s LocalStore) directory() (layout.Directory, error) {
	if s != "" {
		return layout.NewDirectory(string(s)), nil
	}
	if home := os.Getenv("YURTADM_HOME"); home != "" {
		return layout.NewDirectory(filepath.Join(home, "images")), nil
	}
	home, err := os.UserHomeDir()
	return layout.NewDirectory(filepath.Join(home, ".yurtadm", "images")), err
}

func (s LocalStore) list() (layout.Directory, []v1.Descriptor, error) {
	directory, err := s.directory()
	if err != nil {
		return directory, nil, err
	}
	entries, err := directory.Index()
	return directory, entries, err
}

// isSignature relies on the store having only two kinds of entries: a cluster image is an OCI index, and its
// signatures are a manifest.
func isSignature(entry v1.Descriptor) bool { return !entry.MediaType.IsIndex() }

// Names returns the names in the store, sorted.
func (s LocalStore) Names() ([]string, error) {
	_, entries, err := s.list()
	var names []string
	for _, entry := range slices.DeleteFunc(entries, isSignature) {
		names = append(names, nameOf(entry))
	}
	return names, err
}

// Open opens an image by name or by digest (sha256:... or NAME@sha256:...). It does not verify blobs.
func (s LocalStore) Open(ctx context.Context, ref string) (*ClusterImage, error) {
	directory, entries, err := s.list()
	if err != nil {
		return nil, err
	}
	at := indexOf(entries, ref)
	if digest := ref[strings.LastIndex(ref, "@")+1:]; strings.HasPrefix(digest, "sha256:") {
		at = slices.IndexFunc(entries, func(entry v1.Descriptor) bool { return entry.Digest.String() == digest })
	}
	if at < 0 {
		return nil, notFoundError(ref)
	}
	c, err := readClusterImage(ctx, directory, entries[at], entries)
	if err != nil {
		return nil, fmt.Errorf("%s in %s: %w", ref, directory.DirBlobs, err)
	}
	c.storeName = nameOf(entries[at])
	return c, nil
}

func notFoundError(ref string) error {
	return fmt.Errorf("%s is not a file, and %w: run `yurtadm image list` to see the available images", ref, errNotInStore)
}

// Add copies an image into the store under a name. Its signatures are merged with those already stored.
func (s LocalStore) Add(ctx context.Context, name string, c *ClusterImage) error {
	if !storeNamePattern.MatchString(name) || LooksLikePath(name) || strings.HasSuffix(name, ".sig") {
		return fmt.Errorf("%q is not a valid image name: choose one like site:v1 with --tag", name)
	}
	return s.update(ctx, func(directory layout.Directory, entries []v1.Descriptor) ([]v1.Descriptor, error) {
		merged := *c
		if at := indexOf(entries, sign.Tag(c.Image.Root.Digest)); at >= 0 {
			if existing, err := sign.Read(ctx, directory, entries[at]); err == nil { // corrupt signatures are replaced
				merged.Signatures = existing.Merge(c.Signatures)
			}
		}
		added, blobs, err := merged.entries(name)
		if err != nil {
			return nil, err
		}
		all, err := image.Walk(ctx, blobs, added...)
		if err != nil {
			return nil, err
		}
		if err := directory.Copy(ctx, blobs, all...); err != nil {
			return nil, err
		}
		return append(slices.DeleteFunc(entries, func(entry v1.Descriptor) bool { return indexOf(added, nameOf(entry)) >= 0 }), added...), nil
	})
}

// Remove deletes the names, and every blob that no other image uses. If one name is not found, it deletes nothing.
func (s LocalStore) Remove(ctx context.Context, names ...string) error {
	return s.update(ctx, func(_ layout.Directory, entries []v1.Descriptor) ([]v1.Descriptor, error) {
		for _, name := range names {
			if indexOf(entries, name) < 0 {
				return nil, fmt.Errorf("%s %w: run `yurtadm image list` to see the available images", name, errNotInStore)
			}
		}
		return slices.DeleteFunc(entries, func(entry v1.Descriptor) bool { return slices.Contains(names, nameOf(entry)) }), nil
	})
}

// update changes the index entries under a lock, and then deletes unreferenced blobs.
func (s LocalStore) update(ctx context.Context, change func(layout.Directory, []v1.Descriptor) ([]v1.Descriptor, error)) error {
	directory, err := s.directory()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(directory.DirBlobs), 0o700); err != nil {
		return err
	}
	lock := flock.New(directory.Path("lock"))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return fmt.Errorf("waiting for another yurtadm to finish with %s: %w", directory.DirBlobs, err)
	}
	defer lock.Close()
	before, err := directory.Index()
	if err != nil {
		return err
	}
	after, err := change(directory, slices.Clone(before))
	if err != nil {
		if !errors.Is(err, image.ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) {
			return err // keep the verified blobs, so that a retry need not download them again
		}
		return errors.Join(err, removeUnusedBlobs(ctx, directory, before))
	}
	signed := map[string]bool{}
	for _, entry := range after {
		signed[sign.Tag(entry.Digest)] = true
	}
	after = slices.DeleteFunc(after, func(entry v1.Descriptor) bool { return isSignature(entry) && !signed[nameOf(entry)] })
	slices.SortFunc(after, func(a, b v1.Descriptor) int { return strings.Compare(nameOf(a), nameOf(b)) })
	if err := directory.SetIndex(after); err != nil {
		return err
	}
	return removeUnusedBlobs(ctx, directory, after)
}

func removeUnusedBlobs(ctx context.Context, directory layout.Directory, entries []v1.Descriptor) error {
	needed, err := image.Walk(ctx, directory, entries...)
	if err != nil {
		return fmt.Errorf("cannot remove unused blobs from %s, because an image there is corrupt: %w", directory.DirBlobs, err)
	}
	return directory.RemoveAllExcept(needed)
}
