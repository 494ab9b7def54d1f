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

// errUnknown marks a name that the local store lacks.
var errUnknown = errors.New("is not in the local store")

// Store is the path of the local store: an OCI layout of named cluster images.
type Store string

var storeName = regexp.MustCompile(`^[A-Za-z0-9][\w.:/@+-]*$`)

func (s Store) folder() (layout.Folder, error) {
	if s != "" {
		return layout.At(string(s)), nil
	}
	if home := os.Getenv("YURTADM_HOME"); home != "" {
		return layout.At(filepath.Join(home, "images")), nil
	}
	home, err := os.UserHomeDir()
	return layout.At(filepath.Join(home, ".yurtadm", "images")), err
}

func (s Store) list() (layout.Folder, []v1.Descriptor, error) {
	folder, err := s.folder()
	if err != nil {
		return folder, nil, err
	}
	entries, err := folder.Index()
	return folder, entries, err
}

func isSignature(entry v1.Descriptor) bool { return !entry.MediaType.IsIndex() }

// Names returns the names in the store, sorted.
func (s Store) Names() ([]string, error) {
	_, entries, err := s.list()
	var names []string
	for _, entry := range slices.DeleteFunc(entries, isSignature) {
		names = append(names, nameOf(entry))
	}
	return names, err
}

// Open opens the image with a name, or with the digest that ref is or ends in. It checks no blob.
func (s Store) Open(ctx context.Context, ref string) (*Cluster, error) {
	folder, entries, err := s.list()
	if err != nil {
		return nil, err
	}
	at := indexOf(entries, ref)
	if digest := ref[strings.LastIndex(ref, "@")+1:]; strings.HasPrefix(digest, "sha256:") {
		at = slices.IndexFunc(entries, func(entry v1.Descriptor) bool { return entry.Digest.String() == digest })
	}
	if at < 0 {
		return nil, unknown(ref)
	}
	c, err := read(ctx, folder, entries[at], entries)
	if err != nil {
		return nil, fmt.Errorf("%s in %s: %w", ref, folder.Dir, err)
	}
	c.stored = nameOf(entries[at])
	return c, nil
}

func unknown(ref string) error {
	return fmt.Errorf("%s is no file, and %w: `yurtadm image list` shows what is", ref, errUnknown)
}

// Add copies an image into the store, and points a name at it. Its signatures join those that the
// store has for it.
func (s Store) Add(ctx context.Context, name string, c *Cluster) error {
	if !storeName.MatchString(name) || pathLike.MatchString(name) || strings.HasSuffix(name, ".sig") {
		return fmt.Errorf("%q cannot name an image: choose one like site:v1 with --tag", name)
	}
	return s.edit(ctx, func(folder layout.Folder, entries []v1.Descriptor) ([]v1.Descriptor, error) {
		merged := *c
		if at := indexOf(entries, sign.Tag(c.Image.Root.Digest)); at >= 0 {
			if had, err := sign.Read(ctx, folder, entries[at]); err == nil { // damaged ones are replaced
				merged.Signatures = had.With(c.Signatures)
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
		if err := folder.Copy(ctx, blobs, all...); err != nil {
			return nil, err
		}
		return append(slices.DeleteFunc(entries, func(entry v1.Descriptor) bool { return indexOf(added, nameOf(entry)) >= 0 }), added...), nil
	})
}

// Remove drops names, all or none, and every blob that no other image needs.
func (s Store) Remove(ctx context.Context, names ...string) error {
	return s.edit(ctx, func(_ layout.Folder, entries []v1.Descriptor) ([]v1.Descriptor, error) {
		for _, name := range names {
			if indexOf(entries, name) < 0 {
				return nil, fmt.Errorf("%s %w: `yurtadm image list` shows what is", name, errUnknown)
			}
		}
		return slices.DeleteFunc(entries, func(entry v1.Descriptor) bool { return slices.Contains(names, nameOf(entry)) }), nil
	})
}

// edit changes the entries under a lock, and then drops the blobs that none of them reaches.
func (s Store) edit(ctx context.Context, change func(layout.Folder, []v1.Descriptor) ([]v1.Descriptor, error)) error {
	folder, err := s.folder()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(folder.Dir), 0o700); err != nil {
		return err
	}
	lock := flock.New(folder.Path("lock"))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return fmt.Errorf("waiting for another yurtadm to finish with %s: %w", folder.Dir, err)
	}
	defer lock.Close()
	before, err := folder.Index()
	if err != nil {
		return err
	}
	after, err := change(folder, slices.Clone(before))
	if err != nil {
		if !errors.Is(err, image.ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return err // the blobs that did arrive are sound, and spare the next try their download
		}
		return errors.Join(err, collect(ctx, folder, before))
	}
	signed := map[string]bool{}
	for _, entry := range after {
		signed[sign.Tag(entry.Digest)] = true
	}
	after = slices.DeleteFunc(after, func(entry v1.Descriptor) bool { return isSignature(entry) && !signed[nameOf(entry)] })
	slices.SortFunc(after, func(a, b v1.Descriptor) int { return strings.Compare(nameOf(a), nameOf(b)) })
	if err := folder.SetIndex(after); err != nil {
		return err
	}
	return collect(ctx, folder, after)
}

func collect(ctx context.Context, folder layout.Folder, entries []v1.Descriptor) error {
	needed, err := image.Walk(ctx, folder, entries...)
	if err != nil {
		return fmt.Errorf("%s keeps its unused blobs, as an image there is damaged: %w", folder.Dir, err)
	}
	return folder.Keep(needed)
}
